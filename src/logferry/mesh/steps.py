"""A link's steps in words, for the debug log. They never show a payload or a secret."""

from logferry.formats.scopes import Scope, in_order
from logferry.mesh.messages import Failed, Head, Heads, Hello, Interests, Settled
from logferry.protocols.bamboo import Range

_MAX_NAMED = 5


def describe(subject: object) -> str:
    match subject:
        case Hello(is_live, interests, _, features):
            kind = "live" if is_live else "one-shot"
            return f"Hello ({kind}; {', '.join(features) or 'no features'}): {describe(interests)}"
        case Interests(offers, wants):
            return f"offers {_scopes(offers)}; wants {_scopes(wants)}"
        case Heads(heads):
            return f"Heads: {_some([_head(head) for head in heads])}"
        case Settled(str(text)) | Failed(text):
            return f"{type(subject).__name__}: {text}"
        case Range():
            return f"entries {subject.start} to {subject.end or 'the end'}"
        case tuple() if type(subject).__str__ is tuple.__str__:  # its fields may be secret
            return type(subject).__name__
    return str(subject)


def _head(head: Head) -> str:
    return f"{head.name} at {head.top}" + (f", forked at {head.fork}" if head.fork else "")


def _scopes(scopes: frozenset[Scope]) -> str:
    return _some([str(scope) for scope in in_order(scopes)])


def _some(texts: list[str]) -> str:
    more = f" and {len(texts) - _MAX_NAMED} more" if len(texts) > _MAX_NAMED else ""
    return (", ".join(texts[:_MAX_NAMED]) or "nothing") + more
