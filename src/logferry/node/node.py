"""The public `Node`."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from logferry.errors import UsageError
from logferry.formats.scopes import Scope
from logferry.formats.ssb.ids import feed_id
from logferry.node import ops
from logferry.node.home import keyfiles
from logferry.node.home.address import Address
from logferry.node.home.arguments import as_float
from logferry.node.home.config import check_compression, check_interval
from logferry.node.home.folder import Home
from logferry.node.home.paths import typed_path
from logferry.node.home.results import Progress, Record, SyncResult, wait_for
from logferry.node.home.ticket import Ticket
from logferry.node.net.full_disk import surviving_full_disk
from logferry.node.net.saved_peers import read_peers
from logferry.node.net.traffic import Exports, Traffic
from logferry.node.ops import documents
from logferry.node.ops.checkpoints import CheckpointResult, checkpoint
from logferry.node.ops.documents import Document
from logferry.node.ops.follow import follow, unfollow
from logferry.node.ops.forget import forget
from logferry.node.ops.log import Log
from logferry.node.ops.read import read_pages
from logferry.node.ops.retain import make_room, retain
from logferry.node.ops.selection import part_of
from logferry.node.ops.upkeep import Upkeep
from logferry.node.ssb import feeds
from logferry.node.ssb.addresses import looks_like_ssb_address
from logferry.node.ssb.side import SsbSide
from logferry.records import Options

if TYPE_CHECKING:  # a device that only appends should not pay for importing the network
    from logferry.node.net.background import Background
    from logferry.node.ops.backup import BackupResult
    from logferry.node.ops.carry import BundleResult, ImportResult, Proof
    from logferry.node.ops.collect import CollectResult
    from logferry.node.ops.repair import CheckResult
    from logferry.node.web.site import Site

_ANSWER_SECONDS = 5.0  # for a network thread to say how it is


class Node:
    """A home, and optionally a listener. Safe to share between threads; several processes may open one home.

    The home is made if there is none, unless `create` is false. `join` is a ticket: a new home enters that
    network, and any home remembers that peer. With `listen` ("HOST:PORT"; port 0 picks one), the node serves
    peers, and keeps live links to those that it remembers or finds by gossip. `advertise` is the address that its
    ticket gives, where that is another. `compression` is "auto", "on" or "off". While it listens or
    stays connected, it signs a checkpoint each `checkpoint_every` seconds; 0 means never.

    `key` is a file, an earlier home's `key` or an SSB `secret`, for a new home to go on with after `recover`.

    `ssb` ("HOST:PORT") also serves Scuttlebutt peers, of the network whose key is `ssb_cap` (base64; by default the
    main one). `ssb_lan` announces that listener on the local network, and links to the peers heard there.
    """

    def __init__(
        self,
        home: str | os.PathLike[str],
        *,
        join: str | None = None,
        key: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        compression: str | None = None,
        create: bool = True,
        ssb: str | None = None,
        ssb_cap: str | None = None,
        ssb_lan: bool = False,
        checkpoint_every: float | None = None,
    ) -> None:
        path, peer = typed_path(home), None if join is None else Ticket.parse(join)
        address = None if listen is None else Address.parse(listen)
        self._advertise = None if advertise is None else Address.parse(advertise)
        self._compression = None if compression is None else check_compression(compression)
        every = (
            None
            if checkpoint_every is None
            else check_interval(as_float(checkpoint_every, "checkpoint_every"))
        )
        restored = None if key is None else keyfiles.read_any(key)
        is_new = create and not Home.exists(path)
        self._home = Home.create(path, (peer,) if peer else (), key=restored) if is_new else Home(path)
        self._background: Background | None = None
        self._lock = threading.Lock()
        self._bound: Address | None = None
        self._sites: list[Site] = []
        self._is_station = False  # it collects, so its link may be paid for
        self._exports = Exports()
        self._ssb = SsbSide(self._home)
        self._upkeep = Upkeep(self._home, self._home.config.checkpoint_every if every is None else every)
        try:
            if restored and restored.public != self._home.key.public:
                raise UsageError(f"{path} is a home already, and has another key")
            self._ssb.start(ssb, ssb_cap, ssb_lan, is_serving=address is not None)
            if peer and (is_new or peer not in self._home.config.peers):
                ops.access.join_hub(self._home, peer)
            if address:
                self._serve(address)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop serving, commit what has arrived, and release the home."""
        for thread in (self._background, self._ssb.thread):
            if thread:
                thread.check_caller()
        with self._lock:
            sites, self._sites = self._sites, []
        for site in sites:
            site.close()
        with self._lock:
            background, self._background = self._background, None
        if background:
            background.close()
        self._upkeep.close()
        self._ssb.close()
        self._home.close()

    @property
    def id(self) -> str:
        """The node's public key, in hex."""
        return self._home.key.public.hex()

    @property
    def address(self) -> str | None:
        """Where this object listens, if it does."""
        return str(self._bound) if self._bound else None

    @property
    def ssb_id(self) -> str:
        """The same key, as the id of this node's SSB feed."""
        return feed_id(self._home.key.public)

    @property
    def ssb_address(self) -> str | None:
        """Where this object listens for SSB peers, if it does: net:HOST:PORT~shs:KEY."""
        bound = self._ssb.bound
        return str(bound._replace(place=_reachable(bound.place))) if bound else None

    @property
    def ticket(self) -> str:
        """A plain ticket, as `invite` gives it."""
        return self.invite()

    def invite(self, *, reader: bool = False) -> str:
        """What another node needs to reach this one. Treat it as a password.

        Its holder delivers its own logs, and reads only those and what is shared with it. A `reader` reads everything.
        """
        ops.readers.note_inviting(self._home)
        return self._ticket(reader)

    def log(self, topic: str) -> Log:
        """This node's own log of `topic`."""
        return Log(self._home, topic)

    def collect(
        self,
        topic: str,
        *sources: str | os.PathLike[str],
        once: bool = False,
        finished: bool = False,
        every: float = 60,
        stop: threading.Event | None = None,
        **options: Any,
    ) -> "CollectResult":
        """Read files, folders, patterns, "-" and MQTT addresses; sign a batch each `every` seconds; deliver it.

        It returns when `stop` is set or the node closes; with `once`, when what is there has been delivered.
        `finished`, which needs `once`, and `options` are those of `append_file`.
        """
        if not 0.01 <= (every := as_float(every, "every")) <= 86400:
            raise UsageError("a batch closes every 0.01 seconds to every day")
        if finished and not once:
            raise UsageError("--finished goes with --once")
        collector = ops.collect.Collector(
            self._home, self.log(topic).topic, sources, Options.of(options), finished
        )
        if not self._bound:  # a node that serves has its own links and rules
            self._is_station = True
            ops.collect.limit_size(self._home)
            for hub in () if once else self._home.hubs:
                self.connect(hub.encode())
        stop = stop or threading.Event()
        result = collector.run(stop, once, every, self._upkeep)
        if self._home.is_closed or stop.is_set():
            return result
        self._upkeep.checkpoint()
        return ops.collect.delivered(self._home, result, self.sync, not once) if self._home.hubs else result

    def read(
        self,
        topic: str | None = None,
        *,
        author: str | None = None,
        first: int = 1,
        last: int | None = None,
        newest: int | None = None,
        follow: bool = False,
    ) -> Iterator[Record]:
        """The records held, log by log and in order, or each log's `newest`. With `follow`, it then waits for more."""
        return chain.from_iterable(read_pages(self._home, topic, author, first, last, newest, follow))

    def follow(
        self,
        topic: str | None = None,
        *,
        author: str | None = None,
        everything: bool = False,
        tail: int | None = None,
        max_payload: int | None = None,
        hops: int | None = None,
    ) -> None:
        """Store, and pass on, a topic, an author, one author's topic, or everything.

        `tail` takes only the newest entries of each log; `max_payload` leaves out larger payloads. In place of a
        topic, a p2panda schema id follows that schema's documents, which go whole. An author may be an SSB feed id;
        `hops` adds the feeds within that many follows of it or, without an author, of this node's own feed.
        """
        follow(self._home, topic, author, everything, tail, max_payload, hops)

    def unfollow(
        self, topic: str | None = None, *, author: str | None = None, everything: bool = False
    ) -> bool:
        """Undo the same `follow`; False if there was none. What is held stays, and a topic's is still passed on."""
        return unfollow(self._home, topic, author, everything)

    def define_schema(self, name: str, fields: Mapping[str, str], *, description: str = "") -> str:
        """Publish and follow a p2panda schema, and return its id. `fields` maps names to types, such as "int"."""
        return documents.define_schema(self._home, name, fields, description)

    def create_document(self, schema_id: str, fields: Mapping[str, Any]) -> Document:
        """It needs every field of its schema. A node follows each schema that it writes in."""
        return documents.create(self._home, schema_id, fields)

    def update_document(self, document_id: str, fields: Mapping[str, Any]) -> Document:
        """Set some fields, on top of every edit that this node holds."""
        return documents.change(self._home, document_id, fields or {})

    def delete_document(self, document_id: str) -> Document:
        """For good, on every node, whatever was edited meanwhile. Its history stays in the logs."""
        return documents.change(self._home, document_id, None)

    def document(self, document_id: str) -> Document | None:
        """Its present view, or None if it is not held."""
        return documents.read(self._home, document_id)

    def documents(self, schema_id: str, *, deleted: bool = False) -> Iterator[Document]:
        """A schema's documents, in order of id. With `deleted`, those too."""
        return chain.from_iterable(documents.pages(self._home, schema_id, deleted))

    def publish(self, content: dict[str, Any]) -> str:
        """Sign a message onto this node's SSB feed, and return its id. `content` needs a "type"."""
        return feeds.publish(self._home, [content])[0].id

    def add_pub(self, address: str) -> str:
        """Remember an SSB pub, to link to whenever this home is served. An invite code is redeemed first."""
        return self._ssb.add_pub(address)

    def remove_pub(self, address: str) -> bool:
        """By its address or feed id; False if it was not remembered."""
        return self._ssb.remove_pub(address)

    def connect(self, ticket: str) -> None:
        """Keep a live link to a peer until the node closes, redialling as needed. Returns at once."""
        if looks_like_ssb_address(ticket):
            self._ssb.connect(ticket)
            return
        peer = Ticket.parse(ticket)
        self._network().submit(lambda network: network.stay_connected(peer)).result()
        self._upkeep.start()

    def sync(
        self,
        ticket: str | None = None,
        *,
        compare: str = "sets",
        deadline: float | None = None,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        """Catch up both ways, and return once both sides have committed. Raises `SyncError` otherwise.

        `compare` is "sets", whose cost follows the difference, or "heights", which lists every shared log.
        After `deadline` seconds it gives up, and keeps what has arrived.
        """
        return wait_for(self._start_sync(ticket, progress, compare=compare, deadline=deadline))

    def fetch(
        self,
        topic: str,
        ticket: str | None = None,
        *,
        author: str,
        first: int = 1,
        last: int | None = None,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        """Get part of one author's log, with just enough to verify it. Raises `SyncError` if it is not all there."""
        return wait_for(self._start_sync(ticket, progress, part_of(topic, author, first, last)))

    def recover(
        self,
        ticket: str | None = None,
        *,
        bundle: str | os.PathLike[str] | None = None,
        accept_risk: bool = False,
        progress: Callable[[SyncResult], None] | None = None,
    ) -> SyncResult:
        """Fetch what this key wrote from every known peer, a `bundle`, and `ticket`, which may be an SSB address.

        A home made from an existing key writes nothing until then. Raises `SyncError` if a peer did not answer,
        or the answers leave a doubt, unless `accept_risk` is set.
        """
        return ops.recover.Recovery(self._home, self._network, self._ssb, progress).run(
            ticket, accept_risk, bundle
        )

    def backup(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> "BackupResult":
        """Copy the home, as it is at one moment, to a new folder. That is a home which writes only after `recover`."""
        return ops.backup.backup(self._home, path, progress)

    def check(
        self, ticket: str | None = None, *, accept_loss: bool = False, progress: Progress | None = None
    ) -> "CheckResult":
        """Verify the whole home, and fetch what is damaged from `ticket` and the known peers.

        `accept_loss` gives up what is still missing then. Damage is in the result, and raises nothing.
        """
        return ops.repair.Check(self._home, self._network, self._ssb).run(ticket, accept_loss, progress)

    def forget(
        self, topic: str, *, author: str | None = None, first: int = 1, last: int | None = None
    ) -> int:
        """Erase whole entries' payloads for good, and return how many records. Without `author`, every author's."""
        return forget(self._home, topic, author, first, last)

    def retain(
        self,
        *,
        hub: str | None = None,
        lake: str | os.PathLike[str] | None = None,
        max_size: int | None = None,
    ) -> int:
        """From now on, drop payloads that the key `hub` has acknowledged, and that were exported to `lake`.

        With `max_size`, only the oldest, while the home has more bytes than that. With no arguments, keep all.
        Returns how many were dropped at once.
        """
        return retain(self._home, hub, lake, max_size)

    def checkpoint(self) -> CheckpointResult:
        """Sign the time and the heads of all this node's logs. It travels with any of them."""
        return checkpoint(self._home)

    def allow(self, *keys: str, roster: str | os.PathLike[str] | None = None, everyone: bool = False) -> None:
        """Let only listed keys link: add these, or a roster's in place of the last one's. `everyone` opens it again."""
        ops.access.allow(self._home, keys, roster, everyone)

    def disallow(self, key: str) -> bool:
        """Take a key off that list; False if it was not on it."""
        return ops.access.disallow(self._home, key)

    def block(self, key: str) -> bool:
        """Cut a key off as a peer and an author, and pin its logs at what is held. False if it was already."""
        return ops.access.block(self._home, key)

    def unblock(self, key: str) -> bool:
        """Undo `block`; False if there was none."""
        return ops.access.unblock(self._home, key)

    def rotate(self, *, grace_days: float = 30) -> None:
        """Change the network's secret. Trusted peers that link within the grace get the new one."""
        ops.access.rotate(self._home, grace_days)

    def end_grace(self) -> None:
        """Refuse the old secrets from now on."""
        ops.access.end_grace(self._home)

    def share(self, topic: str, *, peer: str | None = None, all_authors: bool = False) -> None:
        """Let every member, or `peer`, read this node's log of a topic, or with `all_authors` all its logs.

        In place of a topic, a schema id shares that schema's documents.
        """
        ops.readers.share(self._home, topic, peer, all_authors)

    def unshare(self, topic: str, *, peer: str | None = None) -> bool:
        """Undo the same `share`; False if there was none. What was sent stays where it is."""
        return ops.readers.unshare(self._home, topic, peer)

    def appoint(self, key: str) -> bool:
        """On the founder: make a key a hub, whose blocks, erasures and receipts count. False if it was already."""
        return ops.readers.appoint(self._home, key)

    def found(self) -> None:
        """Make this node the founder of a network that has lost its own, or has none."""
        ops.readers.found(self._home)

    def access(self) -> dict[str, Any]:
        """Who reads, is allowed and is blocked, and how a rotation stands, as `logferry access --json` prints them."""
        return ops.access.describe(self._home)

    def status(self, *, roster: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Logs, forks, follows and peers, as `logferry status --json` prints them, with a `roster`'s names."""
        return ops.status.status(self._home, roster)

    def peers(self) -> list[dict[str, Any]]:
        """The peers that this home knows, as `logferry peers --json` lists them. All are down unless it is served."""
        with self._home.reading() as store:
            return read_peers(store)

    def serve_http(self, address: str, *, roster: str | os.PathLike[str] | None = None) -> str:
        """Serve a status page, `/metrics` and `/healthz` until the node closes. Needs the `http` extra.

        Returns the "HOST:PORT" that it is on, for which port 0 picks one. A `roster` names the devices.
        """
        from logferry.node.web.site import Site
        from logferry.node.web.watch import Watch

        site = Site(Address.parse(address), Watch(self._home, self._traffic, self._exports, roster))
        with self._lock:
            self._sites.append(site)
        return str(site.address)

    def export(self, lake: str | os.PathLike[str], *, progress: Progress | None = None) -> int:
        """Publish what the lake lacks, and return how many entries that was. Needs the `lake` extra."""
        with self._exports.attempt():  # from before the imports, which are slow
            from logferry.lake.export import export

            with self._home.borrow() as store:
                count = export(store, self._home.key, lake, progress, self._home.founder)
                ops.unread.check_feeds_lake(self._home)
        self._exports.entries += count
        make_room(self._home)
        return count

    def bundle(
        self,
        path: str | os.PathLike[str],
        *,
        topics: str | Iterable[str] | None = None,
        peer: str | None = None,
        receipt_only: bool = False,
        plain: bool = False,
        progress: Progress | None = None,
    ) -> "BundleResult":
        """Write everything, or some topics, to one file. With `peer`, only what that key is not known to hold.

        It is sealed, unless it is `plain`: only readers open all of it, and others just what is for them.
        Every bundle has a signed receipt for what this node holds. With `receipt_only`, it has nothing else.
        """
        return ops.carry.bundle(self._home, path, topics, peer, progress, receipt_only, plain)

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        format: str = "bundle",
        follow: bool = False,
        progress: Progress | None = None,
    ) -> "ImportResult":
        """Store a file's sound entries, followed or not. The result's `problems` name the rest.

        `format` is "bundle", "p2panda" or "ssb". With `follow`, an SSB archive's feeds are followed too.
        """
        return ops.carry.import_file(self._home, path, format, follow, progress)[0]

    def prove(
        self,
        topic: str,
        seq: int,
        path: str | os.PathLike[str],
        *,
        author: str | None = None,
        generation: int | None = None,
        branch: int | None = None,
        allow_bare: bool = False,
    ) -> "Proof":
        """Write one entry's proof, for `logferry.verify`. The author is this node, or else the topic's only one.

        Where a fork has given `seq` to several entries, `branch` says which is meant. If the payload is not
        here it raises `InputError`, unless `allow_bare` asks for a proof of the entry alone.
        """
        return ops.carry.prove(self._home, topic, author, seq, path, generation, branch, allow_bare)

    def _ticket(self, reader: bool = False) -> str:
        config = self._home.config
        with self._home.reading() as store:
            last_served, granted = store.own.address.get(), ops.readers.grant(self._home, store, reader)
            secret, _ = store.access.newest(config.network)
        address = self._advertise or config.advertise
        address = address or _reachable(
            self._bound or (Address.parse(last_served) if last_served else config.listen)
        )
        return Ticket(self._home.key.public, secret, (address,), granted).encode()

    def _serve(self, address: Address) -> None:
        ops.readers.note_inviting(self._home)
        advertised = self._advertise or self._home.config.advertise
        self._bound = self._network().submit(lambda network: network.listen(address, advertised)).result()
        with surviving_full_disk(), self._home.writing() as store:
            store.own.address.set(str(self._advertise or self._bound))
        self._upkeep.start()

    def _traffic(self) -> Traffic:
        traffic = Traffic()
        for thread in (self._background, self._ssb.thread):
            if thread:
                traffic = traffic.plus(
                    thread.submit(lambda network: network.traffic()).result(_ANSWER_SECONDS)
                )
        return traffic

    def _network(self) -> "Background":
        from logferry.mesh.context import LinkOptions
        from logferry.node.net.background import Background

        with self._lock:
            self._home.check_open()
            if self._background is None:
                config = self._home.config
                options = LinkOptions(
                    compression=self._compression or config.compression,
                    verify=config.verify,
                    is_quiet=config.leaf or self._is_station,
                    is_traced=logging.getLogger("logferry").isEnabledFor(logging.DEBUG),
                )
                self._background = Background(self._home, options)
            return self._background

    def _start_sync(
        self,
        ticket: str | None,
        progress: Callable[[SyncResult], None] | None,
        part: tuple[Scope, int, int] | None = None,
        compare: str = "sets",
        deadline: float | None = None,
    ) -> Future[SyncResult]:
        from logferry.mesh.context import Fetch

        if compare not in ("sets", "heights"):
            raise UsageError(f"logs are compared by 'sets' or by 'heights', not by {compare!r}")
        deadline = None if deadline is None else as_float(deadline, "deadline")
        if not (deadline is None or deadline > 0):
            raise UsageError("a deadline is a number of seconds above 0")
        if ticket and part is None and looks_like_ssb_address(ticket):
            return self._ssb.start_sync(ticket, progress, deadline)
        tickets = self._home.hubs if ticket is None else (Ticket.parse(ticket),)
        if ticket is not None:
            self._home.check_peer(tickets[0].key)
        if not tickets:
            raise UsageError(
                "this node knows no peer: give a ticket, which `logferry invite` prints on the peer"
            )
        background = self._network()
        options = background.options._replace(
            is_live=False, fetch=Fetch(*part) if part else None, reconciles=compare == "sets"
        )
        return background.watch(partial(ops.sync.sync, self._home, tickets, options, deadline), progress)


def _reachable(address: Address) -> Address:
    return address._replace(host=socket.gethostname()) if address.host in ("0.0.0.0", "::") else address
