"""What an audit must conclude of one log, worked out in the slowest and plainest way."""

from itertools import combinations

from logferry.formats.forks import find_fork


def judge(entries, keeps_branches=False):
    """Of well-signed entries: the fork's position or None, and the entries that verify below it, or on any branch."""
    entries = sorted(set(entries), key=lambda entry: entry.seq)
    fork = min((p.position for pair in combinations(entries, 2) if (p := find_fork(*pair))), default=None)
    verified = {}
    for entry in entries:
        is_linked = any(link in verified for link in entry.links().items())
        if (entry.seq == 1 or is_linked) and (keeps_branches or fork is None or entry.seq < fork):
            verified[entry.seq, entry.hash] = entry
    return fork, list(verified.values())
