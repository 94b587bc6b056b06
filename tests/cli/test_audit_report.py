from logferry.cli import spark_report
from logferry.lake.findings import Finding, Kind
from logferry.spark import Report


def report(findings=(), unheeded=()):
    return Report(0, 0, list(findings), len(findings), 0, "00", None, [], {}, list(unheeded))


def test_a_query_says_that_blocks_are_not_heeded(capsys):
    spark_report.warn_of_findings(report(unheeded=["ab12"]))
    assert "blocks of the hub ab12 count for nothing" in capsys.readouterr().err


def test_findings_in_two_generations_of_a_topic_are_told_apart(capsys):
    findings = [Finding(Kind.BLOCKED, "set aside", "readings", "ab12", n, 2, 3) for n in (0, 1)]
    spark_report.print_report(report(findings), is_json=False)
    _, first, second, *_ = capsys.readouterr().out.splitlines()
    assert "generation" not in first and "readings (generation 1)" in second
