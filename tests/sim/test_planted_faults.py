"""A simulator that finds nothing must be shown able to. Each test breaks logferry in one way."""

import pytest
from click.testing import CliRunner

from logferry.cli.app import app
from logferry.formats import keys
from logferry.formats.bamboo import Entry
from logferry.mesh import planner
from logferry.mesh.announcer import Announcer
from logferry.mesh.intake import Intake
from logferry.mesh.topology import membership
from logferry.replica.quotas import Allowance
from logferry.sim.faults import ACTIONS
from logferry.sim.scenario import Fault, scenario
from logferry.sim.world import World
from logferry.store import Store
from logferry.store.logs import Logs
from logferry.store.peers import Peers


def assert_caught(symptom, **options):
    runs = (World(scenario(seed, **options)).run() for seed in range(40))
    assert any(symptom in violation for result in runs for violation in result.violations)


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr("logferry.sim.world.SETTLE_SECONDS", 100)


def test_acknowledging_before_the_commit(monkeypatch):
    flush = Intake.flush

    def acknowledge_first(self):
        chunk = self._conveyor._filling
        while (
            chunk
            and chunk.acknowledgements
            and chunk.download.request.is_open
            and chunk.download.uncommitted_chunks == 1
        ):
            self._acknowledge(chunk.download.request, chunk.acknowledgements.pop(0))
        flush(self)

    monkeypatch.setattr(Intake, "flush", acknowledge_first)
    assert_caught("acknowledged an entry before it had committed it")


def test_skipping_the_link_check(monkeypatch):
    monkeypatch.setattr("logferry.replica.bamboo._Intake._rival", lambda self, entry, held: held)
    assert_caught(
        "from different histories", faults="fork", nodes=2, entry_bytes=9, seconds=15, appends=6, loss=0
    )


def test_skipping_the_signature_check(monkeypatch):
    monkeypatch.setattr(keys.bindings, "crypto_sign_open", lambda signed, key: signed)
    assert_caught("which its author never signed", faults="lie")


def test_skipping_the_payload_check(monkeypatch):
    monkeypatch.setattr(Entry, "matches", lambda self, payload: True)
    assert_caught("which its author never signed", faults="lie")


def test_taking_different_logs_for_equal(monkeypatch):
    summaries = Logs.summaries
    monkeypatch.setattr(
        Logs, "summaries", lambda *given: [(*row[:2], 1, 0, b"", True) for row in summaries(*given)]
    )
    assert_caught("has not converged", faults="fork,partition")


def test_linking_only_to_the_inviter(monkeypatch):
    monkeypatch.setattr(membership, "choose", lambda *_: [])
    assert_caught("has not converged", faults="clock")


def test_announcing_no_news_and_the_command_that_replays_it(monkeypatch):
    monkeypatch.setattr(Announcer, "wake", lambda self: None)
    first = CliRunner().invoke(app, ["simulate", "--seed", "4", "--faults", "none"])
    assert first.exit_code == 1 and "has not converged" in first.stderr
    replay = first.stderr.split("to replay it: logferry ")[1].split()
    assert CliRunner().invoke(app, replay).stdout == first.stdout


def test_taking_the_unsent_for_delivered(monkeypatch):
    record = Peers.record
    monkeypatch.setattr(
        Peers,
        "record",
        lambda self, key, held, *rest: record(
            self, key, [h._replace(complete=h.complete + 9) for h in held], *rest
        ),
    )
    assert_caught("for delivered than", faults="none", nodes=2, seconds=3, appends=4)


def test_keeping_only_one_branch_of_a_fork(monkeypatch):
    monkeypatch.setattr("logferry.replica.strands.strands_of", lambda *_: ())
    for fault in ("restore", "rollback", "clone"):
        assert_caught("lacks entry", faults=fault, nodes=2, entry_bytes=9)


def test_withholding_what_a_fork_disputes(monkeypatch):
    monkeypatch.setattr("logferry.sim.custody.standing", lambda store, _, log: [(log, log.served(log.top))])
    assert_caught("no longer serves", faults="rollback", nodes=2, entry_bytes=9)


def test_ignoring_a_block(monkeypatch):
    monkeypatch.setattr(
        "logferry.replica.pinned.pinned_history", lambda _, checked: range(len(checked.batch.arrivals))
    )
    monkeypatch.setattr("logferry.mesh.planner._plan_pinned", plan_unblocked)
    assert_caught("past its own block", faults="block", nodes=4, entry_bytes=9)


def plan_unblocked(store, log, head, goal, options, so_far):
    return planner.plan(store, b"nobody", options, head, so_far)


def test_ignoring_a_quota(monkeypatch):
    monkeypatch.setattr(Allowance, "spend", lambda *_: None)
    assert_caught("past its quota", faults="quota", nodes=2, entry_bytes=5000)


def test_a_queue_past_its_bound(monkeypatch):
    monkeypatch.setattr("logferry.sim.watch.MAX_UNSENT_BYTES", 1000)
    assert_caught("has passed its bound", faults="none", nodes=2, seconds=3, appends=2, entry_bytes=5000)


def test_a_crash_that_loses_commits(monkeypatch):
    def lose_all(fleet, host):
        fleet.crash(host)
        follows = host.store.interests.follows()
        host.store.close()
        host.store = Store(host.store.home, b"")
        for follow in follows:
            host.store.interests.follow(follow)
        fleet.start(host)

    monkeypatch.setitem(ACTIONS, Fault.CRASH, lose_all)
    for symptom in ("lost entries", "though it was never restored"):
        assert_caught(symptom, faults="crash", nodes=2, seconds=9, appends=12, entry_bytes=9)
