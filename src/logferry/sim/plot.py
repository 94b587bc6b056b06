"""A run's delivery times, as a picture."""

from math import ceil, floor, log10

_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 40, 560, 300
_POINTS = 400


def delivery_svg(seconds: list[float]) -> str:
    """The share of deliveries made by each time, on a logarithmic axis. `seconds` ascend."""
    powers = [log10(max(each, 0.001)) for each in seconds] or [0.0]
    low, high = floor(powers[0]), ceil(powers[-1] + 1e-9)

    def x(power: float) -> float:
        return round(_LEFT + _WIDTH * (power - low) / (high - low), 1)

    def y(share: float) -> float:
        return round(_TOP + _HEIGHT * (1 - share), 1)

    ranks = [*range(0, len(seconds), len(seconds) // _POINTS + 1), len(seconds) - 1] if seconds else []
    curve = "".join(f"H{x(powers[rank])}V{y((rank + 1) / len(seconds))}" for rank in ranks)
    columns = (
        f'<path d="M{x(p)} {y(0)}V{y(1)}" stroke="#ddd"/><text x="{x(p)}" y="{y(0) + 20}">{10.0**p:g} s</text>'
        for p in range(low, high + 1)
    )
    rows = (
        f'<path d="M{x(low)} {y(n / 4)}H{x(high)}" stroke="#ddd"/><text x="30" y="{y(n / 4) + 4}">{25 * n}%</text>'
        for n in range(5)
    )
    return f"""<svg xmlns="http://www.w3.org/2000/svg" width="660" height="380" font-family="sans-serif"
font-size="13" text-anchor="middle"><rect width="660" height="380" fill="white"/>
<text x="340" y="22" font-size="15">Share of {len(seconds):,} deliveries, by time since the append</text>
{"".join(columns)}{"".join(rows)}
<path d="M{x(low)} {y(0)}{curve}H{x(high)}" fill="none" stroke="#1f5fbf" stroke-width="2"/></svg>
"""
