"""Samples of every stored format and of the wire. Each release that changes a format adds a folder, and keeps the rest.

PYTHONPATH=tests .venv/bin/python -m support.samples tests/compatibility/NAME
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from logferry import Node
from logferry.formats.statements import Handover
from logferry.replica.statements import sign

from support.fuzzing.links import image_of
from support.homes import give
from support.logs import key_of, numbered, signed_log
from support.replaying import converse, memory_store
from support.spark import in_process
from support.surface import key_paths

LARGE = b"a payload that is kept as a file. " * 10_000


def contents(node):
    """All that a reader gets from a node, but for what a fork disputes."""
    records = [[r.author, r.topic, r.seq, r.hash, len(r.payload)] for r in node.read() if not r.disputed]
    schemas = {log["topic"] for log in node.status()["logs"] if log["topic"].startswith("job_")}
    documents = [[each.id, each.fields] for schema in sorted(schemas) for each in node.documents(schema)]
    forks = [[fork["author"], fork["seq"]] for fork in node.status()["forks"]]
    return {"records": sorted(records), "documents": documents, "forks": forks}


def _fill(hub, device):
    hub.follow(everything=True)
    device.log("readings").extend({"n": n} for n in range(1, 21))
    device.log("photos").append(LARGE)
    device.log("photos").end()
    device.checkpoint()
    with device._home.writing() as store:
        sign(store, device._home.key, Handover(0, bytes.fromhex(hub.id), ("readings",)), 0.0)
    device.sync()
    hub.log("notes").extend(["kept", "forgotten"])
    hub.forget("notes", first=2)
    job = hub.create_document(hub.define_schema("job", {"done": "bool"}), {"done": False})
    hub.update_document(job.id, {"done": True})
    hub.publish({"type": "post", "text": "hello"})
    with hub._home.borrow() as store:
        for payloads in (numbered(3), [*numbered(2), b"another"]):
            give(store, signed_log(payloads, author="mallory"), payloads)
    hub.allow(device.id)
    hub.block(key_of("thief").public.hex())
    hub.rotate()


def write(target):
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with Node("home", listen="127.0.0.1:0") as hub, Node("device", join=hub.ticket) as device:
            _fill(hub, device)
            hub.bundle(target / "everything.bundle")
            hub.prove("readings", 13, target / "entry.proof", author=device.id)
            expected = contents(hub) | {"id": hub.id, "device": device.id, "access": hub.access()}
        with Node("home") as hub:
            hub.export("lake")
        expected["audit_keys"] = sorted(
            set(key_paths(json.loads(in_process("audit", "lake", "--json", expect=1))))
        )
        for name in ("home", "lake"):
            shutil.make_archive(str(target / name), "xztar", name)
    with closing(memory_store(image_of("alice"))) as device, closing(memory_store(image_of("hub"))) as hub:
        dialler, listener = converse(device, hub)
    expected["link"] = {
        "dialler": [turn.hex() for turn in dialler],
        "listener": [turn.hex() for turn in listener],
    }
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
