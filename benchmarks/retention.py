"""A station's home over years, with retention: one reading each 10 seconds, delivered hourly. Nothing here is timed."""

import argparse
import itertools
import logging
import sys
import tempfile
from pathlib import Path

from logferry import Node

READINGS_AN_HOUR = 360
TARGET_BYTES = 5_000_000


def size_of(home: Path) -> int:
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=5 * 365)
    parser.add_argument(
        "--hours-a-sync", type=int, default=24 * 7, help="1 is the real thing, and takes an hour"
    )
    parser.add_argument("--single", action="store_true", help="an entry for each reading, not for each hour")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    hours, numbers, sizes = options.days * 24, itertools.count(), []
    with tempfile.TemporaryDirectory() as folder, Node(f"{folder}/hub", listen="127.0.0.1:0") as hub:
        home, lake = Path(folder, "station"), Path(folder, "lake")
        hub.follow("readings")
        hub.retain(lake=lake)
        for tenth in range(10):
            with Node(home, join=hub.ticket) as station:
                station.retain(hub=hub.id)
                for hour in range(hours * tenth // 10 + 1, hours * (tenth + 1) // 10 + 1):
                    readings = (b'{"n":%d,"celsius":21.5}' % next(numbers) for _ in range(READINGS_AN_HOUR))
                    station.log("readings").extend(readings, batch=not options.single)
                    if hour % 6 == 0:
                        station.checkpoint()
                        hub.checkpoint()
                    if hour % options.hours_a_sync == 0:
                        station.sync()
                station.sync()
                hub.export(lake)
            sizes.append(size_of(home))
            held = hub.status()["retention"]["size"]
            print(f"day {hour // 24:5,}  station {sizes[-1]:10,} B  hub {held:10,} B", flush=True)
    is_met = max(sizes) < TARGET_BYTES and max(sizes[5:]) < 1.25 * max(sizes[:5])
    print(f"under {TARGET_BYTES:,} bytes, and level: {'met' if is_met else 'MISSED'}")
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
