import asyncio

from logferry.mesh.context import Report
from logferry.node.net.redials import run_resuming


def test_a_late_word_of_progress_counts_no_link_twice():
    reports = [
        Report(received=150, problems=["cut"], may_resume=True),
        Report(received=250, is_complete=True),
    ]
    calls, shown = [], []

    async def run_link(on_progress):
        calls.append(on_progress)
        return reports[len(calls) - 1]

    assert asyncio.run(run_resuming(run_link, shown.append, None)).received == 400
    calls[-1](reports[-1])
    assert shown[-1].received == 400
