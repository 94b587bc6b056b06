"""Sync 200 MB between two network namespaces, over a line with loss and delay that twice goes silent."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Verdicts

from support import rough_network


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--loss", type=float, default=0.005, help="of packets, each way")
    parser.add_argument("--delay", type=float, default=0.01, help="in seconds, each way")
    plan = vars(parser.parse_args())
    # The whole line is dead for 80 seconds among the small entries; later one connection is, in the large payload.
    silences = [(plan["megabytes"] * 250_000, 80), (plan["megabytes"] * 800_000, None)]
    with tempfile.TemporaryDirectory() as folder:
        ran = rough_network.run(folder, timeout=3600, silences=silences, **plan)

    line = ran["line"]
    print(f"{ran['sync']['bytes_out'] / 1e6:,.1f} MB sent in {ran['seconds']:.0f} s")
    print(f"{line['lost']:,} of {line['packets']:,} packets lost, beside {line['silences']} silences")
    verdicts = Verdicts()
    verdicts.at_least("one `sync` exits 0, and all is in", ran["exit"] == 0 and ran["is_all_in"], 1)
    for side in ("device", "hub"):
        verdicts.at_least(f"stalls in the {side}'s status", ran[side]["peers"][0]["stalls"], len(silences))
        for problem in ran[side]["problems"]:
            print(f"  {problem['time']}  {problem['cause']}")
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
