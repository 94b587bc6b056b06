"""The command, as a station runs it."""

import json
import shutil
import subprocess

import pytest

from logferry import Node
from logferry.node.ops.collect import owe_checkpoint
from logferry.sources.files import Files

from support.commands import COMMAND, Cli, eventually
from support.stations import data_of, rejects_of


@pytest.fixture
def hub(tmp_path):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub:
        hub.follow(everything=True)
        yield hub


@pytest.fixture
def cli(hub, tmp_path):
    Node(tmp_path / "station", join=hub.ticket).close()
    return Cli(tmp_path / "station")


def started(cli, *arguments):
    command = [*COMMAND, *map(str, arguments), "--home", cli.home, "--json"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def spooled(node):
    with node._home.reading() as store:
        return store.connection.execute("SELECT count(*) FROM spool").fetchone()[0]


def test_once_exits_0_only_when_the_hub_has_it_all(hub, cli, tmp_path):
    (file := tmp_path / "data.jsonl").write_text('1\n{"torn\n2\n')
    assert cli.json("collect", "readings", file, "--once") == {"appended": 2, "rejected": 1, "problems": []}
    assert (data_of(hub), hub.status()["rejects"], cli.json("status")["rejects"]) == ([1, 2], 1, 1)
    assert cli.json("status")["retention"]["hub"] == hub.id
    assert len(data_of(hub, "checkpoints")) == 1  # so it is accounted for from its first run
    hub.unfollow(everything=True)
    file.write_text("3\n")
    assert "no hub holds" in cli("collect", "readings", file, "--once", expect=1).stderr


def test_once_does_not_exit_0_when_it_is_stopped_before_it_delivers(hub, cli, tmp_path):
    (file := tmp_path / "data.jsonl").write_text("1\n")
    with Node(cli.home) as station, started(cli, "collect", "readings", file, "-", "--once") as process:
        try:
            eventually(lambda: data_of(station))
        finally:
            process.terminate()
        assert (process.wait(), data_of(hub)) == (143, [])


def test_behind_a_relay_it_drops_on_the_hubs_word(hub, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("logferry.node.ops.collect.KEPT_BYTES", 0)
    (file := tmp_path / "data.jsonl").write_text("1\n")
    with Node(tmp_path / "relay", join=hub.ticket, listen="127.0.0.1:0") as relay:
        relay.follow("readings")
        relay.sync()
        with Node(tmp_path / "station", join=relay.ticket) as station:
            station.collect("readings", file, once=True)
            assert station.status()["retention"]["hub"] == hub.id and "check that key" not in caplog.text
            eventually(lambda: relay.sync() and station.sync() and not data_of(station))
    assert data_of(hub) == [1]


def test_it_delivers_as_files_grow_signs_checkpoints_and_runs_alone(hub, cli, tmp_path):
    settings = cli.home / "config.toml"
    settings.write_text(settings.read_text().replace("checkpoint_every = 21600", "checkpoint_every = 1"))
    with started(cli, "collect", "readings", tmp_path / "*.jsonl", "--every", 0.1) as process:
        try:
            for count in (1, 2):
                (tmp_path / f"{count}.jsonl").write_text(f"{count}\n")
                eventually(lambda count=count: len(data_of(hub)) == count)
            eventually(lambda: data_of(hub, "checkpoints"))
            assert "is running" in cli("collect", "readings", tmp_path, "--once", expect=1).stderr
        finally:
            process.terminate()
        assert (process.wait(), json.loads(process.stdout.read())["appended"]) == (0, 2)


def test_no_checkpoint_is_signed_while_a_file_cannot_be_read(hub, tmp_path):
    (file := tmp_path / "data.csv").write_text("day,n\n01/02/2024,1\n")
    with Node(tmp_path / "station", join=hub.ticket) as station:
        assert station.collect("readings", file, once=True).problems
        assert data_of(hub, "checkpoints") == []
        station.collect("readings", file, once=True, date_order="dmy")
    assert len(data_of(hub)) == len(data_of(hub, "checkpoints")) == 1


def test_no_checkpoint_is_signed_while_the_backlog_is_read(hub, tmp_path, monkeypatch):
    (file := tmp_path / "data.jsonl").write_text("1\n")
    with Node(tmp_path / "station", join=hub.ticket) as station:
        owe_checkpoint(station._home)
        read = Files.collect
        monkeypatch.setattr(Files, "collect", lambda files: (station._upkeep.checkpoint(), read(files)))
        station.collect("readings", file, once=True)
    assert [len(each["heads"]) for each in data_of(hub, "checkpoints")] == [1]


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_nothing_read_from_a_pipe_is_lost_at_a_stop_or_a_kill(hub, cli, ending):
    with Node(cli.home) as station, started(cli, "collect", "readings", "-", "--format", "csv") as process:
        eventually(lambda: data_of(station, "checkpoints"))  # so its first batch has closed
        process.stdin.write(b"n,m\n1,2\n3,4,5\n6,7\n8,")
        process.stdin.flush()
        eventually(lambda: spooled(station) == 3)
        getattr(process, ending)()
        process.wait()
    cli("collect", "readings", "-", input='{"n": 9}')
    assert data_of(hub) == [{"n": 1, "m": 2}, {"n": 6, "m": 7}, {"n": 9}]
    assert [each["line"] for each in rejects_of(hub)] == ["3,4,5", "8,"][: 2 if ending == "terminate" else 1]


def test_records_that_wait_when_a_backup_is_made_are_not_doubled_by_its_restore(hub, cli, tmp_path):
    with Node(cli.home) as station, started(cli, "collect", "readings", "-") as process:
        eventually(lambda: data_of(station, "checkpoints"))  # so its first batch has closed
        process.stdin.write(b"1\n1\n")
        process.stdin.flush()
        eventually(lambda: spooled(station) == 2)
        station.backup(tmp_path / "backup")
        process.communicate(b"2\n")
    restored = Cli(tmp_path / "backup")
    restored("recover")
    restored("collect", "readings", "-", input="1\n")
    assert data_of(hub) == [1, 1, 2, 1]


def test_serve_runs_the_topics_of_its_settings_and_stops_on_a_wrong_one(hub, cli, tmp_path):
    settings = cli.home / "config.toml"
    for topic in ("rain", "wind"):
        (tmp_path / f"{topic}.txt").write_text("5\n")
        table = f'\n[[collect]]\ntopic = "{topic}"\nsources = ["{tmp_path}/{topic}.txt"]\nevery = 0.1\n'
        settings.write_text(settings.read_text() + table)
    with started(cli, "serve", "--listen", "127.0.0.1:0") as process:
        try:
            eventually(lambda: data_of(hub, "rain") == data_of(hub, "wind") == [5])
        finally:
            process.terminate()
        assert process.wait() == 0
    settings.write_text(settings.read_text() + 'formt = "csv"\n')
    assert "'formt' is no option" in cli("serve", "--listen", "127.0.0.1:0", expect=2).stderr


def test_the_end_of_a_pipe_shows_that_a_few_words_are_its_table(hub, cli):
    cli("collect", "readings", "-", "--format", "csv", input="who\nann\nbob\n")
    assert data_of(hub) == [{"who": "ann"}, {"who": "bob"}]


def test_the_warning_of_a_fork_counts_records_and_not_batches(hub, cli, tmp_path, caplog):
    shutil.copytree(cli.home, tmp_path / "clone")
    for name, count in (("station", 30), ("clone", 20)):
        (file := tmp_path / f"{name}.txt").write_text(f"{name}\n" * count)
        with Node(tmp_path / name) as node:
            node.collect("readings", file, once=True)
    assert len(list(hub.read("readings"))) == 50 and "50 of the records here" in caplog.text
