"""An audit's report, for people and as JSON."""

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from logferry.cli import output
from logferry.lake.findings import Finding, Kind

if TYPE_CHECKING:
    from logferry.spark import Report

MAX_FINDINGS_SHOWN = 50  # besides every unaccounted device
MAX_UNLISTED_SHOWN = 10


def _warn_of_unheeded(report: "Report") -> None:
    for hub in report.unheeded:
        remedy = "`appoint` it on the founder, or name it with --trust"
        output.warn(f"the blocks of the hub {hub} count for nothing; to heed them, {remedy}")


def warn_of_findings(report: "Report") -> None:
    _warn_of_unheeded(report)
    if report.total_findings:
        findings = output.plural(report.total_findings, "finding")
        output.warn(
            f"the lake has {findings}, so rows may be missing, withheld or disputed; `logferry audit` lists them"
        )


def as_json(report: "Report") -> dict[str, object]:
    lists = {"findings": report.findings, "written_off": report.written_off, "accepted": report.accepted}
    return vars(report) | {name: [finding._asdict() for finding in each] for name, each in lists.items()}


def print_report(report: "Report", is_json: bool, known: Container[Finding] = ()) -> None:
    if is_json:
        output.print_json(as_json(report))
        return
    if report.rebuilt_because:
        output.warn(f"everything was checked again: {report.rebuilt_because}")
    _warn_of_unheeded(report)
    absent = sum(finding.kind == Kind.UNACCOUNTED for finding in report.findings)
    shown = [finding for finding in report.findings if finding not in known][: absent + MAX_FINDINGS_SHOWN]
    if shown:
        _print_findings(shown)
    if shown and (more := report.total_findings - len(shown)):
        print(f"and {more:,} more, which the table `findings` holds")
    for line in _summary(report, absent):
        print(output.printable(line), flush=True)


def _print_findings(findings: list[Finding]) -> None:
    rows = [("finding", "name", "topic", "author", "seq", "detail"), *map(_row, findings)]
    if not any(finding.name for finding in findings):
        rows = [(kind, *rest) for kind, _, *rest in rows]
    output.print_table(list(map(str, rows[0])), rows[1:])


def _row(finding: Finding) -> tuple[object, ...]:
    seq = finding.seq if finding.last_seq in (None, finding.seq) else f"{finding.seq}-{finding.last_seq}"
    where = finding.file or finding.hub
    detail = f"{finding.detail} ({where})" if where else finding.detail
    topic = f"{finding.topic} (generation {finding.generation})" if finding.generation else finding.topic
    return finding.kind, finding.name, topic, finding.author, seq, detail


def _summary(report: "Report", absent: int) -> Iterator[str]:
    entries, logs = output.plural(report.entries, "entry", "entries"), output.plural(report.logs, "log")
    findings = output.plural(report.total_findings, "finding") if report.total_findings else "no findings"
    yield f"{entries} verified in {logs} ({output.plural(report.checked, 'row')} checked now); {findings}"
    for hub in report.erased_by:
        yield f"payloads are erased lake-wide on the word of the hub {hub}"
    for key, hub in report.blocked.items():
        yield f"the key {key} is blocked on the word of the hub {hub[:12]}"
    for finding in report.accepted[:MAX_FINDINGS_SHOWN]:
        kind, name, topic, author, seq, detail = _row(finding)
        what = f"a fork at entry {seq}" if kind == Kind.FORK else f"{detail}: {seq}"
        yield f"accepted, in {topic} by {name or author}: {what}"
    if len(report.accepted) > MAX_FINDINGS_SHOWN:
        yield "and more that was accepted, which the table `findings` holds"
    lost = [finding for finding in report.written_off if finding.kind == Kind.UNACCOUNTED]
    for finding in lost:
        yield f"written off, as blocked and retired: {finding.name}: {finding.detail}"
    if aside := len(report.written_off) - len(lost):
        yield f"what retired keys signed after their blocks stays set aside, in {output.plural(aside, 'place')}"
    if report.unlisted:
        more = " and more; see --json" if len(report.unlisted) > MAX_UNLISTED_SHOWN else ""
        yield f"in the lake but not on the roster: {', '.join(report.unlisted[:MAX_UNLISTED_SHOWN])}{more}"
    if report.through:
        yield _verdict(report, absent, len(lost))
    yield f"digest {report.digest}"


def _verdict(report: "Report", absent: int, lost: int) -> str:
    if not report.devices:
        return f"no device of the roster was in service before {report.through}"
    if absent:
        return f"unaccounted for through {report.through}: {absent:,} of {output.plural(report.devices, 'device')}"
    aside = f", apart from {lost:,} written off" if lost else ""
    return f"all data through {report.through} is in, from {output.plural(report.devices - lost, 'device')}{aside}"
