"""Taking a restored key's own logs back from every known peer, and judging whether it may write again."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from logferry.errors import UsageError
from logferry.formats import statements
from logferry.formats.p2panda.ids import DEFINITIONS
from logferry.formats.scopes import Follow, Scope, covers
from logferry.formats.ssb import ids
from logferry.mesh.context import Fetch, Report
from logferry.node.home.address import Address
from logferry.node.home.folder import Home
from logferry.node.home.results import NOTHING_MOVED, SyncError, SyncResult, added, wait_for
from logferry.node.home.ticket import Ticket
from logferry.node.net.background import Background
from logferry.node.net.redials import result_of
from logferry.node.ops import carry
from logferry.node.ops.sync import one_link
from logferry.node.ssb.addresses import SsbAddress, looks_like_ssb_address
from logferry.node.ssb.side import SsbSide
from logferry.records import moments
from logferry.replica.receipts import Receipt
from logferry.store import Store
from logferry.store.logs import MAX_SEQ
from logferry.store.own import Side

_WRITES = {Side.NATIVE: "append or edit documents", Side.SSB: "publish on SSB"}
_ASKS = {Side.NATIVE: "a ticket", Side.SSB: "an SSB peer's address"}

logger = logging.getLogger("logferry")


class Recovery:
    """Peers are asked one after another, so that each sends only what those before it lacked."""

    def __init__(
        self,
        home: Home,
        native: Callable[[], Background],
        ssb: SsbSide,
        progress: Callable[[SyncResult], None] | None,
    ) -> None:
        self._home, self._native, self._ssb, self._progress = home, native, ssb, progress
        self._owner = home.key.public
        self._total = NOTHING_MOVED
        self._followed: set[Scope] = set()  # by the peers that answered
        self._receipts: list[Receipt] = []
        self._is_feed_replicated = False  # by one of them
        self._doubts: dict[Side, list[str]] = {}  # of each side that was asked

    def run(
        self, given: str | None, accept_risk: bool, bundle: str | os.PathLike[str] | None = None
    ) -> SyncResult:
        if given is not None:
            self._home.check_peer((SsbAddress if looks_like_ssb_address(given) else Ticket).parse(given).key)
        tickets, addresses = known_peers(self._home, given)
        if not (tickets or addresses or accept_risk or bundle):
            raise UsageError(
                "this node knows no peer to recover from: give a ticket, a --bundle, or an SSB peer's address. "
                "For a key that never wrote anything, pass --accept-risk"
            )
        if bundle:
            self._read_bundle(bundle)
        for ticket in tickets:
            if given is None and any(receipt.writer == ticket.key for receipt in self._receipts):
                continue  # it has answered by the bundle
            self._note(Side.NATIVE, ticket.key.hex(), self._ask_native(ticket))
        for address in addresses:
            self._note(Side.SSB, ids.feed_id(address.key), self._ask_ssb(address))
        with self._home.writing() as store:
            result = self._conclude(store, accept_risk)
        if not result.complete:
            raise SyncError(result)
        return result

    def _read_bundle(self, path: str | os.PathLike[str]) -> None:
        imported, self._receipts = carry.import_file(self._home, path, carries=False)
        self._total = replace(self._total, received=imported.stored, expected=imported.stored)
        doubts = self._doubts.setdefault(Side.NATIVE, [])
        doubts += imported.problems[:3]
        if not self._receipts:
            doubts.append(f"{path} has no receipt, so its writer may hold more of what this key wrote")
        for receipt in self._receipts:
            if receipt.writer == self._owner:  # it may come from this very home
                logger.warning("this node's own key wrote this bundle, so it stands for no peer")
                continue
            writer = receipt.writer.hex()[:12]
            logger.warning(
                "%s wrote this bundle at %s; it shows nothing signed since",
                writer,
                moments.as_text(receipt.time_us),
            )
            if not (receipt.has_all_topics and receipt.has_entries):
                doubts.append(f"{writer} may hold more: write the bundle without --topic and --receipt-only")
            self._followed.add(Scope(statements.TOPIC))
            self._followed |= {
                Scope(line.name.topic)
                for line in receipt.lines
                if line.name.author == self._owner and line.is_followed
            }

    def _receipt_doubts(self, store: Store) -> Iterator[str]:
        for receipt in self._receipts:
            for line in (line for line in receipt.lines if line.name.author == self._owner):
                log = store.logs.get(line.name.key)
                if (top := log.top if log else 0) < line.top and not (log and log.fork):
                    yield (
                        f"the receipt of {receipt.writer.hex()[:12]} shows {line.top} entries of {line.name}, "
                        f"and only {top} are here: write the bundle without --for"
                    )

    def _ask_native(self, ticket: Ticket) -> SyncResult:
        report = self._fetch(ticket, Scope(None, self._owner), self._show)
        if not report.is_complete:
            return result_of(report)
        self._followed |= report.peer_follows | {Scope(statements.TOPIC)}
        # The peer may have come to count on this node, by a handover that went with the old home.
        theirs = self._fetch(ticket, Scope(statements.TOPIC, ticket.key), None)
        return replace(
            result_of(report), complete=theirs.is_complete, problems=(*report.problems, *theirs.problems)
        )

    def _fetch(self, ticket: Ticket, scope: Scope, progress: Callable[[SyncResult], None] | None) -> Report:
        part, is_own = Fetch(scope, 1, MAX_SEQ), scope.author == self._owner
        return one_link(self._native(), ticket, progress, fetch=part, recovers=is_own)

    def _ask_ssb(self, address: SsbAddress) -> SyncResult:
        try:
            result = wait_for(self._ssb.start_sync(str(address), self._show, None))
        except SyncError as error:
            return error.result
        with self._home.reading() as store:  # of an empty feed, nothing is undelivered to any peer
            self._is_feed_replicated |= not result.undelivered and store.ssb.feed(self._owner) is not None
        return result

    def _show(self, result: SyncResult) -> None:
        if self._progress:
            self._progress(added(self._total, result))

    def _note(self, side: Side, peer: str, result: SyncResult) -> None:
        self._total = replace(added(self._total, result), undelivered=(), lacking=0)
        doubts = self._doubts.setdefault(side, [])
        if not result.complete:
            cause = "; ".join(result.problems[:3]) or "the link did not complete"
            doubts.append(f"the peer {peer} may hold more of what this key wrote: {cause}")

    def _conclude(self, store: Store, accept_risk: bool) -> SyncResult:
        for schema_id in set(store.p2panda.topics_of(self._owner)) - DEFINITIONS:
            store.p2panda.interests.follow(Follow(Scope(schema_id)))  # as a node does when it writes
        refused = store.own.unrecovered()
        for side, doubts in self._doubts.items():
            if side in refused:
                doubts += self._native_doubts(store) if side is Side.NATIVE else self._ssb_doubts(store)
        problems = [doubt for doubts in self._doubts.values() for doubt in doubts]
        if accept_risk:
            # The user has seen the doubts about the sides that were asked, so the others take a run of their own.
            lifted = refused & self._doubts.keys() or refused
        else:
            lifted = {side for side, doubts in self._doubts.items() if not doubts}
        store.own.set_unrecovered(refused - lifted)
        if Side.NATIVE in lifted:
            store.own.forget_generations()  # the home that this one was copied from may have moved on
        for side in sorted(refused - lifted):
            if side in self._doubts:
                problems.append(
                    f"this node still refuses to {_WRITES[side]}; recover again, or pass --accept-risk if the key "
                    "never wrote more than is here now"
                )
            else:
                logger.warning("before this node can %s, `recover` needs %s too", _WRITES[side], _ASKS[side])
        if accept_risk:
            for problem in problems:
                logger.warning("accepted: %s", problem)
            for side in sorted(lifted):
                logger.warning("at your risk, this node will now %s", _WRITES[side])
            problems = []
        return replace(self._total, complete=not problems, problems=tuple(problems))

    def _native_doubts(self, store: Store) -> Iterator[str]:
        logs, followed = store.logs.within(Scope(None, self._owner)), frozenset(self._followed)
        documents = [log.name.log_id for log in store.p2panda.within(Scope(None, self._owner))]
        holdings = store.peers.holdings_of(self._owner)  # a peer that has pruned a log still tells its height
        yield from self._receipt_doubts(store)
        if not (logs or documents):
            yield "no peer that answered holds a log of this key"
        elif self._receipts and not followed:
            yield "no peer has answered, by a link or a bundle"
        for log in logs:
            if log.fork is not None or log.ended:
                continue  # the next entry starts a new generation
            is_pruned = any(each.log == log.id and each.height >= log.top for each in holdings)
            if log.height < log.top and not is_pruned:
                yield f"the peers hold only part of {log.name}: entry {log.height + 1} is missing"
            elif not covers(followed, log.name):
                yield f"no peer that answered follows {log.name}, so it may go on past entry {log.top}"
        if documents and max(documents) >= len(documents):
            yield "this key's p2panda logs are numbered in a row, and the peers lack some of them"

    def _ssb_doubts(self, store: Store) -> Iterator[str]:
        if store.ssb.feed(self._owner) is None or not self._is_feed_replicated:
            yield f"no peer that answered holds the feed {ids.feed_id(self._owner)}"


def known_peers(home: Home, given: str | None) -> tuple[list[Ticket], list[SsbAddress]]:
    config, is_ssb = home.config, looks_like_ssb_address(given)
    with home.reading() as store:
        known, pubs = store.own.members(), store.ssb_peers.pubs()
    named = [Ticket.parse(given)] if given is not None and not is_ssb else []
    listed = [Ticket(bytes.fromhex(m.id), config.network, (Address.parse(m.address),)) for m in known]
    tickets: dict[bytes, Ticket] = {}
    for ticket in home.others([*named, *config.peers, *listed]):
        first = tickets.get(ticket.key, ticket)
        places = tuple(dict.fromkeys(first.addresses + ticket.addresses))
        tickets[ticket.key] = first._replace(addresses=places)
    texts = [pub.address for pub in pubs] + ([given] if given and is_ssb else [])
    addresses = {address.key: address for address in map(SsbAddress.parse, texts)}
    addresses.pop(home.key.public, None)
    return list(tickets.values()), list(addresses.values())
