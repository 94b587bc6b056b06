import json

import pytest

from logferry.records import Options, read_file


class Result:
    def __init__(self, records):
        with records:
            self.payloads = list(records)
        assert records.total == len(self.payloads)
        self.notes = "\n".join(records.notes)

    @property
    def rows(self):
        return [json.loads(payload) for payload in self.payloads]


@pytest.fixture
def result():
    return Result


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Result(read_file(path, Options(**options)))

    return read
