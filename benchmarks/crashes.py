"""Kill append, both ends of sync, and export at random moments, and see that nothing is lost, forked or doubled."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.commands import json_lines, run
from support.crashes import KINDS, QUERY, Crashes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        crashes = Crashes(Path(folder), options.seed)
        crashes.run(options.kills)
        print("victim  kills inside the work  of those, once writing had begun  too late, not counted")
        for kind in KINDS:
            counts = crashes.kills[kind], crashes.while_writing[kind], crashes.too_late[kind]
            print("{:6}  {:21}  {:32}  {:21}".format(kind, *counts), flush=True)
        crashes.assert_all_agree(json_lines(run("sql", crashes.lake, QUERY, "--json").stdout))
        print(
            f"status, cat and sql agree on all {len(crashes.expected_rows()):,} entries; no fork, none twice"
        )


if __name__ == "__main__":
    main()
