"""The public surface only grows, and never by accident."""

import inspect
from pathlib import Path

import logferry

from support.surface import public_objects, surface


def test_the_surface_is_the_pinned_one():
    pinned, present = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())
    assert pinned - present == set(), "programs may rely on these"
    assert present - pinned == set(), "if these are meant for good, pin them: see support/surface.py"


def test_all_of_it_is_documented_and_typed():
    undocumented = [
        name
        for name, value in public_objects()
        # A dataclass or a named tuple without one gets its signature.
        if not (text := inspect.getdoc(value)) or text.startswith(f"{name.rpartition('.')[2]}(")
    ]
    assert undocumented == []
    assert Path(logferry.__file__).with_name("py.typed").exists()


def test_async_nodes_offer_the_same():
    for plain, twin in ((logferry.Node, logferry.AsyncNode), (logferry.Log, logferry.AsyncLog)):
        for name, member in vars(plain).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                assert [*inspect.signature(getattr(twin, name)).parameters] == [
                    *inspect.signature(member).parameters
                ]


def test_errors_are_one_family():
    errors = [
        value for _, value in public_objects() if inspect.isclass(value) and issubclass(value, Exception)
    ]
    assert len(errors) > 5 and all(issubclass(error, logferry.LogferryError) for error in errors)
