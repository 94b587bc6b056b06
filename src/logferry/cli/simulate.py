"""`logferry simulate`."""

import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from logferry.cli.options import json_option, unused_home_option
from logferry.cli.output import plural, print_json, progress, warn
from logferry.errors import UsageError

if TYPE_CHECKING:
    from logferry.sim.scenario import Scenario
    from logferry.sim.world import Result


@click.command()
@click.option("--nodes", type=int, metavar="N", help="[default: 3 to 8, by the seed]")
@click.option(
    "--seed", type=int, default=0, show_default=True, metavar="S", help="The same seed gives the same run."
)
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="Run this many seeds, from --seed on.",
)
@click.option(
    "--seconds",
    type=float,
    default=30,
    show_default=True,
    metavar="N",
    help="How long the fleet writes, under faults.",
)
@click.option(
    "--appends",
    type=int,
    default=30,
    show_default=True,
    metavar="N",
    help="How often, in all, a node appends.",
)
@click.option("--entry-bytes", type=int, metavar="N", help="[default: a mixture]")
@click.option("--link-kbps", type=float, metavar="N", help="Each link's speed, in kbit/s.")
@click.option("--delay-ms", type=float, metavar="N", help="The mean delay, one way.")
@click.option("--loss", type=float, metavar="SHARE", help="Packet loss, from 0 to 0.5.")
@click.option(
    "--faults",
    default="all",
    show_default=True,
    metavar="LIST",
    help="all, none, or some of partition, crash, restore, rollback, clone, clock, churn, lie, stall, fork, "
    "retain, fetch, forget, block, quota, stick, damage, carry.",
)
@click.option("--plot", type=Path, metavar="FILE.svg", help="Draw the delivery times.")
@json_option
@unused_home_option
def simulate(seed: int, runs: int, plot: Path | None, as_json: bool, **choices: Any) -> None:
    """Run a fleet on a virtual network, and check that it loses nothing and converges."""
    from logferry.sim.plot import delivery_svg
    from logferry.sim.scenario import scenario
    from logferry.sim.world import World

    if plot and plot.suffix.lower() != ".svg":
        raise UsageError("--plot writes SVG, so give it a name that ends in .svg")
    if plot:
        plot.touch()  # a path that cannot be written should not cost a whole run
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in sorted(choices.items()) if value is not None
    ]
    seconds, failures, deliveries = choices["seconds"], 0, []
    with progress("simulated seconds") as update:

        def show(done: int, now: float) -> None:
            remark = f"settling, {now - seconds:.0f} s so far" if now > seconds else ""
            update(round(done * seconds + min(now, seconds)), round(runs * seconds), remark)

        for done, each in enumerate(range(seed, seed + runs)):
            plan = scenario(each, **choices)
            result = World(plan).run(partial(show, done))
            deliveries += result.delivery_seconds if plot else []
            if as_json:
                print_json(_summary(plan, result))
            elif runs == 1:
                _describe(plan, _summary(plan, result))
            for violation in result.violations:
                warn(f"seed {each}: {violation}")
            if result.violations:
                failures += 1
                warn(f"to replay it: {shlex.join(['logferry', 'simulate', f'--seed={each}', *flags])}")
    if runs > 1 and not as_json:
        print(f"{plural(runs, 'run')}, {failures:,} with a violation")
    if plot:
        plot.write_text(delivery_svg(sorted(deliveries)))
    if failures:
        raise SystemExit(1)


def _summary(plan: "Scenario", result: "Result") -> dict[str, Any]:
    times = result.delivery_seconds
    shares = {"median": 0.5, "p99": 0.99, "max": 1.0}
    return {
        "seed": plan.seed,
        "nodes": plan.nodes,
        "converged": result.converged,
        "violations": result.violations,
        "trace": result.trace,
        "settle_seconds": round(result.settle_seconds, 1),
        "deliveries": len(times),
        "delivery_seconds": {
            name: round(times[int(at * (len(times) - 1))], 3) if times else None
            for name, at in shares.items()
        },
        "link_bytes": result.link_bytes,
        "gossip_bytes": result.gossip_bytes,
        "redundancy": round(result.redundancy, 4),
    }


def _describe(plan: "Scenario", summary: dict[str, Any]) -> None:
    delay, speed, loss = plan.conditions
    times = ", ".join(
        f"{name} {value:g} s" for name, value in summary["delivery_seconds"].items() if value is not None
    )
    outcome = "converged" if summary["converged"] else "had NOT converged"
    print(
        f"seed {plan.seed}: {plan.nodes} nodes, {speed / 125:,.0f} kbit/s, {delay * 1e3:g} ms, {loss:.0%} loss;",
        f"faults: {', '.join(plan.faults) or 'none'}",
    )
    violations = plural(len(summary["violations"]), "violation")
    print(f"{outcome} {summary['settle_seconds']:g} s after the writing stopped; {violations}")
    print(f"deliveries  {summary['deliveries']:,}" + (f": {times}" if times else ""))
    print(f"bytes       {summary['link_bytes']:,} on links, {summary['gossip_bytes']:,} of gossip")
    print(f"redundancy  {summary['redundancy']:g}\ntrace       {summary['trace']}")
