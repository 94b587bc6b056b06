"""Why a device needs attention, and the next step. Commands stand between backticks."""

import shlex
from typing import NamedTuple

from logferry.formats.native import NATIVE
from logferry.formats.p2panda.ids import looks_like_schema_id
from logferry.formats.registry import format_named
from logferry.formats.statements import Head
from logferry.formats.topics import is_topic
from logferry.mesh.context import STOPPED
from logferry.node.web.devices import Device, DeviceLog, State
from logferry.node.web.words import ago, cut, minute, plural
from logferry.replica.accounts import Dispute, Lack, Silence

_ALLOW = "Run `logferry allow --roster FILE` with a roster that lists it as in service."
_CHECKPOINT = "Run `logferry checkpoint` on it, and let it sync."
_SEE_IT = "Check its power and its link, and run `logferry sync` on it."


class Advice(NamedTuple):
    cause: str
    step: str


def advice_for(device: Device, now: float) -> Advice | None:
    match device.state:
        case State.FORKED:
            log = device.logs[0]
            return Advice(
                f"It signed two histories of {_topic(log)} from entry {log.fork:,} on, "
                "as a restored or cloned home does.",
                "If two devices share its home, give one a new key. If it may be stolen, `logferry block` it.",
            )
        case State.REFUSED:
            return Advice("It tried to sync, but this node does not allow its key.", _ALLOW)
        case State.STALLED:
            problem = cut(device.problem or "it waits for room under a quota", 300)
            return Advice(
                f"Its last link failed: {problem}.", "Once that is mended, its next sync goes on from there."
            )
        case State.BEHIND:
            return _behind(device)
        case State.UNHEARD if not device.is_allowed:
            return Advice("It is on the roster, but this node does not allow its key.", _ALLOW)
        case State.UNHEARD:
            step = (
                "Check that `logferry id` on it prints the key on the roster, and run `logferry sync` there."
            )
            return Advice("It is on the roster, and nothing of it has come.", step)
        case State.QUIET:
            return Advice(
                f"It was last heard {ago(device.contact or 0, now)}.",
                _SEE_IT if device.is_allowed else _ALLOW,
            )
        case State.UNACCOUNTED:
            return _unaccounted(device)
    return None


def _behind(device: Device) -> Advice:
    for log in device.logs:
        if log.missing and (log.follow is None or log.follow.tail or log.follow.max_payload is not None):
            how = "does not follow" if log.follow is None else "follows only in part"
            cause = (
                f"This node lacks {plural(log.missing, 'entry', 'entries')} of {_topic(log)}, which it {how}."
            )
            command = _follow(device, log)
            return Advice(
                cause, f"Run `{command}` here." if command else "That is not a name that can be followed."
            )
    lacking = f"{plural(device.missing, 'entry has', 'entries have')} yet to come"
    if device.is_linked:
        return Advice(
            f"{lacking}, and it is linked.", "If the number does not fall, run `logferry check` on it."
        )
    if device.is_troubled and device.problem == STOPPED:
        return Advice(
            f"This node stopped during its sync, and {lacking}.", "Its next sync goes on from there."
        )
    step = "Run `logferry sync` on it. If it has erased them, `logferry forget` them here too."
    return Advice(f"{lacking}, first of all in {_topic(device.logs[0])}.", step)


def _follow(device: Device, log: DeviceLog) -> str | None:
    """A checkpoint may name anything, and this is meant to be pasted into a shell."""
    author = ["--author", format_named(log.format).show_author(device.key)]
    if not log.topic and log.format != NATIVE.name:
        words = author
    elif is_topic(log.topic) or (looks_like_schema_id(log.topic) and log.topic.isidentifier()):
        words = [log.topic, *(author if log.follow and log.follow.scope.author else [])]
    else:
        return None
    return shlex.join(["logferry", "follow", *words])


def _unaccounted(device: Device) -> Advice:
    if device.is_blocked:
        step = "Give it an `until` in the roster, or `logferry unblock` it."
        return Advice(
            "It is blocked, so no more of its data can come, but the roster has it in service.", step
        )
    step = (
        _CHECKPOINT
        if device.is_serving
        else "If it has stopped for good, make its `until` no later than that."
    )
    match device.objection:
        case Silence(ahead=(received_us, dated_us)):
            came, dated = minute(received_us / 1e6), minute(dated_us / 1e6)
            cause = f"A clock is wrong: the checkpoint that came at {came} is dated {dated}."
            return Advice(cause, f"Set the clock. {_CHECKPOINT}")
        case Silence(latest=latest) if latest:
            cause = f"Its last checkpoint is of {minute(latest.through_us / 1e6)}."
            return Advice(
                cause,
                f"Check its clock, and its log for a file that it cannot read. {step}"
                if device.is_serving
                else step,
            )
        case Lack(head=head):
            cause = f"Its checkpoint names entries of {_topic(head)} that are not here."
            return Advice(
                cause, "Follow that topic, and let it sync. Or, to write them off, `logferry block` it."
            )
        case Dispute(head=head):
            cause = f"Its checkpoint names another entry {head.seq:,} of {_topic(head)} than is here."
            return Advice(cause, "Run `logferry sync` on it, which shows whether it has forked.")
    cause = "No checkpoint of it has come, so there may be entries that nobody has heard of."
    if device.is_serving:
        return Advice(cause, "A station signs one every 6 hours, and `logferry checkpoint` does so at once.")
    return Advice(cause, f"{_CHECKPOINT} Or, to write it off, `logferry block` it.")


def _topic(log: DeviceLog | Head) -> str:
    """A checkpoint may name anything, which must not pass for a command."""
    return cut(log.topic, 80).replace("`", "'") or "its SSB feed"
