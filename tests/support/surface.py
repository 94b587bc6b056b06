"""What programs may rely on, one fact a line. To pin additions:

PYTHONPATH=tests .venv/bin/python -m support.surface > tests/compatibility/surface.txt
"""

import dataclasses
import inspect
import json
import re
import shlex
import tempfile
from contextlib import chdir
from subprocess import DEVNULL

from click.testing import CliRunner

import logferry
import logferry.spark
from logferry.cli.app import app
from logferry.records import Options
from logferry.store.own import Member

from support.commands import Cli
from support.homes import give
from support.logs import numbered, signed_log
from support.web import get


def public_objects():
    for module in (logferry, logferry.spark):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            for member, each in vars(value).items() if inspect.isclass(value) else ():
                if not member.startswith("_") and (inspect.isfunction(each) or isinstance(each, property)):
                    yield f"{module.__name__}.{name}.{member}", each


def _python():
    for name, value in public_objects():
        yield f"async {name}" if inspect.iscoroutinefunction(value) else name
        if inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__bases__)
        elif dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            fields = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
            yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
        elif inspect.isfunction(value) or name.endswith("Node"):
            yield from (f"{name}({each})" for each in _parameters(value))
    yield from (
        f"logferry.Log.append_file(**options: {each})" for each in inspect.signature(Options).parameters
    )


def _parameters(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, 1):
        text = str(each.replace(annotation=each.empty))
        yield f"{place}: {text}" if each.kind is each.POSITIONAL_OR_KEYWORD else text


def _flags():
    for name in app.list_commands(None):
        for parameter in app.get_command(None, name).params:
            spellings = parameter.opts if parameter.param_type_name == "option" else [parameter.name.upper()]
            yield from (f"$ {name} {each}{' (required)' * parameter.required}" for each in spellings)


def key_paths(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}") if key != "data" else ()
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


_OTHER = "11" * 32
_STORY = f"""
init --join {{ticket}}
join {{ticket}}
id
invite
follow readings
append readings one.jsonl
cat readings
checkpoint
sync
share readings --with {{hub}}
unshare readings --with {{hub}}
fetch readings --author {{hub}}
recover --accept-risk
retain --hub {{hub}} --max-size 1GB
publish '{{{{"type": "post"}}}}'
pub net:127.0.0.1:1~shs:{"A" * 43}=
allow {{hub}}
block {_OTHER}
rotate
access
unblock {_OTHER}
disallow {{hub}}
status
peers
bundle stick
import stick
prove readings 1 --out proof
verify proof
export lake
backup copy
check
forget readings --yes
end readings --yes
found
appoint {_OTHER}
share config
unfollow readings
simulate --nodes 2 --seconds 1 --appends 1 --faults none
"""


def _json_keys():
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        logferry.Node("hub", listen="127.0.0.1:0") as hub,
    ):
        hub.follow("readings")
        hub.log("readings").append({})
        with open("one.jsonl", "w") as file:
            file.write("{}\n")
        for line in _STORY.format(ticket=hub.invite(reader=True), hub=hub.id).strip().splitlines():
            yield from _keys_of(f"{line} --home device", must_succeed=True)


def _troubled():
    """The keys inside lists that are empty while all is well."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with (
            logferry.Node("hub", listen="127.0.0.1:0") as hub,
            logferry.Node("device", join=hub.invite(reader=True)) as device,
        ):
            hub.follow("readings")
            device.follow("readings")
            with hub._home.borrow() as store:
                for payloads in (numbered(2), [*numbered(1), b"another"]):
                    give(store, signed_log(payloads), payloads)
            yield from _keys_of("sync --home device")
            with device._home.writing() as store:
                store.problems.record(bytes.fromhex(hub.id), "a stall", 0)
                store.own.set_members([Member(hub.id, "127.0.0.1:1", True, 1.0, False)])
        for line in (
            "status --home device",
            "peers --home device",
            "bundle stick --home hub",
            "import stick --home device",
        ):
            yield from _keys_of(line)


def _keys_of(line, must_succeed=False):
    arguments = shlex.split(line)
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 0 or not must_succeed, line + done.output
    return [
        f"$ {arguments[0]} --json | {path}" for path in key_paths(json.loads(done.stdout.splitlines()[0]))
    ]


def _serving():
    with tempfile.TemporaryDirectory() as home:
        Cli(home)("init")
        with Cli(home).start("serve", "--listen", ":0", "--http", ":0", "--json", stderr=DEVNULL) as server:
            ready = json.loads(server.stdout.readline())
            names = re.findall(r"^# TYPE (logferry_.*)", get(ready["http_address"], "/metrics").text, re.M)
    yield from (f"$ serve --json | {path}" for path in key_paths(ready))
    yield from (f"/metrics {name}" for name in names)


def surface():
    return sorted({*_python(), *_flags(), *_json_keys(), *_troubled(), *_serving()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
