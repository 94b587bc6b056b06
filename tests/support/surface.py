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

from support.commands import Cli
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
append readings
cat readings
checkpoint
sync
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
        for line in _STORY.format(ticket=hub.ticket, hub=hub.id).strip().splitlines():
            arguments = [
                *shlex.split(line),
                *["one.jsonl"] * line.startswith("append"),
                "--json",
                "--home",
                "device",
            ]
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert done.exit_code == 0, line + done.output
            for path in key_paths(json.loads(done.stdout.splitlines()[0])):
                yield f"$ {arguments[0]} --json | {path}"


def _serving():
    with tempfile.TemporaryDirectory() as home:
        Cli(home)("init")
        with Cli(home).start("serve", "--listen", ":0", "--http", ":0", "--json", stderr=DEVNULL) as server:
            ready = json.loads(server.stdout.readline())
            names = re.findall(r"^# TYPE (logferry_.*)", get(ready["http_address"], "/metrics").text, re.M)
    yield from (f"$ serve --json | {path}" for path in key_paths(ready))
    yield from (f"/metrics {name}" for name in names)


def surface():
    return sorted({*_python(), *_flags(), *_json_keys(), *_serving()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
