import csv

import pyarrow as pa
import pytest

from logferry.cli.spark_output import as_csv


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=1+1", "'=1+1"),
        ("x;=1+1", "x;'=1+1"),
        ("x; @SUM(A1)", "x;' @SUM(A1)"),
        ("x\n-1+cmd", "x\n'-1+cmd"),
        ("1;-2.5;+3", "1;-2.5;+3"),
    ],
)
def test_no_cell_can_become_a_formula_whichever_separator_a_spreadsheet_uses(capsys, text, written):
    table = pa.table({"text": [text]})
    as_csv(table.schema, table.to_batches())
    assert list(csv.reader(capsys.readouterr().out.splitlines(keepends=True))) == [["text"], [written]]


def test_text_inside_a_struct_or_a_list_cannot_become_a_formula(capsys):
    table = pa.table({"data": [{"note": "x;=1+1;"}], "tags": [["x;@A1"]], "n": [-1]})
    as_csv(table.schema, table.to_batches())
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert rows[1] == ['{"note":"x;\'=1+1;"}', '["x;\'@A1"]', "-1"]
