"""logferry beside its peers: the same work and span, runs interleaved, medians. Exits 1 if a target is missed."""

import argparse
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import appending
import latency
import replication
import scale
import ssb
from harness import Verdicts

PARTS = (*replication.WORKLOADS, "ssb", "live", "append", "idle", "growth")


def chart(speedups: list[tuple[str, float]]) -> str:
    left, height = 250, 30 * len(speedups) + 60
    unit = 400 / max(1, *(multiple for _, multiple in speedups))
    shapes = [
        f'<rect width="720" height="{height}" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">First sync, in multiples of the peer.</text>',
    ]
    for row, (what, multiple) in enumerate(speedups):
        y, end = 40 + 30 * row, left + unit * max(multiple, 1)
        shapes += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{escape(what)}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * multiple:.0f}" height="20" fill="#2b7a9b"/>',
            f'<text x="{end + 8:.0f}" y="{y + 15}">{multiple:.2f}</text>',
        ]
    shapes += [
        f'<path d="M{left + unit:.0f} 34V{height - 20}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{height - 6}" text-anchor="middle">the peer</text>',
    ]
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" style="font:13px sans-serif">'
    )
    return "\n".join([start, *shapes, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    arguments, verdicts = parser.parse_args(), Verdicts()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in arguments.parts or PARTS:
        match part:
            case "ssb" | "live":
                (ssb if part == "ssb" else latency).measure(verdicts, arguments.runs, not arguments.alone)
            case "append":
                appending.measure(verdicts, arguments.runs)
            case "idle":
                scale.measure_idle(verdicts)
            case "growth":
                scale.measure_growth(verdicts, arguments.runs)
            case _:
                replication.measure(part, verdicts, arguments.runs, not arguments.alone)
    if arguments.chart and verdicts.speedups:
        arguments.chart.write_text(chart(verdicts.speedups))
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
