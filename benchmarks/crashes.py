"""Kill append, both ends of sync, and export at random moments, or cut their power. Nothing may be lost or doubled."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.commands import json_lines, run
from support.crashes import KINDS, QUERY, Crashes
from support.power import PowerCuts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--cuts", type=int, default=500, help="of the power, for each kind of disk")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("logferry").setLevel(logging.ERROR)  # each cut breaks a link
    for is_lying in (False, True) if options.cuts else ():
        cut_power(options, is_lying)
    if options.kills:
        kill(options)


def cut_power(options, is_lying):
    with tempfile.TemporaryDirectory() as folder:
        cuts = PowerCuts(Path(folder), options.seed, is_lying)
        forks = len(cuts.run(options.cuts)["forks"])
    print(
        f"{cuts.cuts['device']} cuts of the device and {cuts.cuts['hub']} of the hub, on a disk that loses "
        f"{'flushed writes too' if is_lying else 'unflushed writes'}: {forks} forks, and the hub has each of "
        f"{len(cuts.kept):,} records once",
        flush=True,
    )


def kill(options):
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
