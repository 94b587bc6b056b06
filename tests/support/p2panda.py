"""What the p2panda tests share."""

import json

from support.needs import public_file


def vectors(name):
    return [
        json.loads(line) for line in public_file(f"vectors/p2panda/{name}.jsonl").read_bytes().splitlines()
    ]
