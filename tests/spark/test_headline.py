"""The status page of a hub says what an audit of its lake would."""

import random
import time

import pytest

from logferry import Node
from logferry.node.web.devices import DUE_SECONDS
from logferry.node.web.words import minute
from logferry.records.moments import as_text
from logferry.spark import audit

from support.web import DAY, HOUR, always_fresh, headline, heard, hex_of, metrics, write_roster  # noqa: F401

MISHAPS = {
    "lost": {"lost": 1},
    "unfollowed": {"named": ["photos"]},
    "far ahead": {"clock": 400 * DAY},
    "ahead": {"clock": HOUR / 2},
    "slow": {"clock": -2 * DAY},
}
FATES = [*MISHAPS, "silent", "unheard", "blocked", "written off", "retired", "retired late", "new", "erased"]


def text_of(seconds):
    return as_text(round(seconds) * 10**6)


def live(hub, name, fate, chance):
    """Some syncs with a checkpoint each, of which the last meets the fate. Returns the device's row."""
    last = chance.uniform(2, 20) * HOUR + 3 * DAY * (fate in ("silent", "retired", "retired late"))
    with hub._home.writing() as store:
        for days in range(chance.randrange(3) if fate != "unheard" else -1, -1, -1):
            mishap = chance.choice([*MISHAPS, None, None, None]) if days else fate
            heard(store, name, chance.randint(2, 4), ago=last + days * DAY, **MISHAPS.get(mishap, {}))
    if fate in ("blocked", "written off"):
        hub.block(hex_of(name))
    if fate == "erased":
        hub.forget("readings", author=hex_of(name), first=1, last=1)
    then = time.time() - last
    until = {"written off": then + HOUR, "retired": then - HOUR, "retired late": then + HOUR}.get(fate)
    return hex_of(name), name, text_of(then + 3 * DAY) * (fate == "new"), text_of(until) if until else ""


@pytest.mark.usefixtures("always_fresh")
@pytest.mark.parametrize("seed", range(len(FATES)))
def test_the_headline_is_what_the_audit_finds(spark, tmp_path, seed):
    def unaccounted(through):
        report = audit(spark, tmp_path / "lake", roster=roster, through=text_of(through))
        return [finding.name for finding in report.findings]

    chance = random.Random(seed)
    fates = [FATES[seed], None, chance.choice([None, "ahead", "retired", "new", "erased", "written off"])]
    with Node(tmp_path / "hub") as hub:
        hub.follow("readings")
        rows = [live(hub, f"site {n}", fate, chance) for n, fate in enumerate(fates)]
        page = hub.serve_http("127.0.0.1:0", roster=(roster := write_roster(tmp_path / "fleet.csv", rows)))
        hub.export(tmp_path / "lake")
        (tone, text), through = headline(page), metrics(page)["complete_through_timestamp_seconds"]

    assert (f"All data is in through {minute(through)}" in text) == bool(through)
    if through:
        assert unaccounted(through - 1) == [] and unaccounted(through + 1) != []
    else:
        assert unaccounted(time.time() - 30 * DAY) == ["site 0"]
    is_well = FATES[seed] in ("ahead", "written off", "retired", "new", "erased")
    assert (tone == "ok") == is_well
    assert not is_well or through > time.time() - DUE_SECONDS
