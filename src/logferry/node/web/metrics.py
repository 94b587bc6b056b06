"""`/metrics`, in Prometheus's text format. docs/reference/monitoring.md lists them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from logferry.formats.text import escape_controls
from logferry.node.web.devices import State
from logferry.node.web.server import Response
from logferry.node.web.watch import Snapshot

MAX_DEVICES = 500  # with series of their own; the worst
MAX_TOPICS = 100  # the largest
_MAX_LABEL_LENGTH = 200


class _Collector:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def render(snapshot: Snapshot, failures: list[str]) -> Response:
    registry = CollectorRegistry()
    registry.register(_Collector([*_node(snapshot, failures), *_exports(snapshot), *_fleet(snapshot)]))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")


def _node(snapshot: Snapshot, failures: list[str]) -> Iterator[Metric]:
    status, traffic, disk = snapshot.status, snapshot.traffic, snapshot.disk
    yield _gauge("healthy", "1 if /healthz answers 200.", not failures)
    yield _gauge("entries", "Entries that this node serves.", status["entries"])
    yield _gauge("records", "Records in those entries, statements aside.", snapshot.records)
    yield _gauge("rejected_lines", "Lines of input that devices could not read as records.", snapshot.rejects)
    yield _gauge("logs", "Logs that this node holds.", snapshot.logs)
    yield _gauge("forks", "Logs that have forked.", len(status["forks"]))
    yield _gauge("missing_entries", "Entries that are known to exist, but are not here.", snapshot.missing)
    yield _gauge("undelivered_entries", "Own entries that no peer is known to hold.", status["undelivered"])
    yield _gauge("connections", "Open connections of peers, native and SSB.", traffic.connections)
    stalls = sum(device.stalls for device in snapshot.devices)
    yield _counter("stalls", "Stalls, broken links and refusals, of all known peers.", stalls)
    yield _counter("received_bytes", "Bytes that came from peers.", traffic.bytes_in)
    yield _counter("sent_bytes", "Bytes that went to peers.", traffic.bytes_out)
    yield _gauge("home_size_bytes", "The database's pages in use, and the payload files.", disk.home)
    yield _gauge("disk_free_bytes", "Room left on the home's file system.", disk.free)
    yield _gauge("disk_size_bytes", "The size of the home's file system.", disk.total)
    quotas = status["quotas"] or {}
    used = {"home": "size", "author": "largest_author"}
    shares = (([kind], quotas[size] / quotas[kind]) for kind, size in used.items() if quotas.get(kind))
    yield _labelled(
        "quota_used_ratio", "Of each quota that is set; by the largest author.", ["quota"], shares
    )


def _exports(snapshot: Snapshot) -> Iterator[Metric]:
    exports = snapshot.exports
    yield _counter("exported_entries", "Entries published to the lake.", exports.entries)
    yield _counter("export_failures", "Exports that failed.", exports.failures)
    if exports.last_success:
        yield _gauge("last_export_timestamp_seconds", "When an export last succeeded.", exports.last_success)


def _fleet(snapshot: Snapshot) -> Iterator[Metric]:
    states = (([state.name.lower()], snapshot.states[state]) for state in State)
    yield _labelled("devices", "Devices in each state.", ["state"], states)
    through = snapshot.through or 0
    yield _gauge("complete_through_timestamp_seconds", "All data is in through this time.", through)
    topics: Counter[str] = Counter()
    for device in (snapshot.own, *snapshot.devices):
        for log in device.logs:
            if log.entries:
                topics[log.topic or "ssb_messages"] += log.entries
    largest = (([topic], count) for topic, count in topics.most_common(MAX_TOPICS))
    yield _labelled("topic_entries", "Entries in each of the largest topics.", ["topic"], largest)
    worst = [([device.key.hex(), device.name or ""], device) for device in snapshot.devices[:MAX_DEVICES]]
    for name, text, field in (
        ("missing_entries", "Its entries that are known to exist, but are not here.", "missing"),
        ("rejected_lines", "Lines of input that it could not read as records.", "rejects"),
        ("month_link_bytes", "Bytes on its links to this node in this month, both ways.", "link_bytes"),
        ("last_contact_timestamp_seconds", "When it, or an entry of it, was last heard.", "contact"),
        ("checkpoint_timestamp_seconds", "The time in its latest checkpoint.", "checkpoint"),
    ):
        values = ((labels, getattr(device, field)) for labels, device in worst)
        yield _labelled(f"device_{name}", text, ["device", "name"], values)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"logferry_{name}", text, value)


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"logferry_{name}", text, value)


def _labelled(
    name: str, text: str, labels: list[str], series: Iterable[tuple[list[str], float | None]]
) -> Metric:
    family = GaugeMetricFamily(f"logferry_{name}", text, labels=labels)
    for values, number in series:
        if number is not None:
            family.add_metric([escape_controls(value[:_MAX_LABEL_LENGTH]) for value in values], number)
    return family
