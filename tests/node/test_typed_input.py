"""What users pass by habit or by mistake."""

import os
import pwd
from types import MappingProxyType

import pandas as pd
import pyarrow as pa
import pytest

from logferry import LogferryError, Node, UsageError


@pytest.mark.parametrize(
    "records", [pd.DataFrame({"a": [1], "b": [2]}), pa.table({"a": [1]}), MappingProxyType({"a": 1})]
)
def test_column_names_are_never_signed_as_records(nodes, records):
    node = nodes("edge")
    with pytest.raises(UsageError, match="`extend` takes"):
        node.log("readings").extend(records)
    assert node.status()["entries"] == 0


def test_a_name_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Node("~no-such-user") as node:
        node.log("readings").append("one")
        node.bundle("~stick")
        assert node.import_file("~stick").duplicate == 1
    assert sorted(os.listdir()) == ["~no-such-user", "~stick"]


def test_a_user_without_a_home_folder_gets_no_key_in_the_current_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(UsageError, match="set HOME"):
        Node("~/.logferry")
    assert os.listdir() == []


def test_a_path_with_a_nul_is_refused(nodes):
    node = nodes("edge")
    for call in (Node, node.log("readings").append_file, node.bundle, node.import_file, node.backup):
        with pytest.raises(LogferryError, match="NUL"):
            call("a\0.csv")


def test_a_start_beyond_any_log_is_named(nodes):
    with pytest.raises(UsageError, match=f"no range starts at {10**30}"):
        list(nodes("edge").read("readings", first=10**30))


def test_an_error_never_quotes_a_misplaced_ticket(nodes):
    hub = nodes.serving("hub")
    for call in (hub.follow, hub.block, hub.log, hub.import_file):
        with pytest.raises(LogferryError) as raised:
            call(hub.ticket)
        assert hub.ticket[15:40] not in str(raised.value)
