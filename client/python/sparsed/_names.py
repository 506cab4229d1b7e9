"""Finds and changes names on all the servers of a cluster, as docs/cluster.md lays down."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sparsed import _rpc as rpc
from sparsed import errors
from sparsed._connection import Connection
from sparsed._graph import Slot
from sparsed._members import (
    ApartWhileDownError,
    Failures,
    Link,
    Members,
    ask,
    describe,
    listed,
    summary,
)
from sparsed.client import Client
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Value, object_ref

# A copy without a sequence disagrees for a moment while another client puts its name. In seconds.
_PAUSES_FOR_A_PUT = (0.02, 0.05, 0.1, 0.2)

Copies: TypeAlias = dict[Link, Value]


class Revision(NamedTuple):
    """As in ObjectInfo. The greater is the newer."""

    sequence: int
    version: str


class Write(NamedTuple):
    """What the servers said, just before a write of some names."""

    servers: dict[Link, service.GetServerInfoResponse]
    # Those of the names that have a copy, and those that have a persistent one.
    present: set[str]
    persistent: set[str]

    @property
    def after(self) -> int:
        """A write that has returned has left its sequence on every server."""
        return max(info.last_sequence for info in self.servers.values())

    def binding(self, name: str, persist: bool | None, version: str = "") -> dict[str, Any]:
        """The fields of the UpdateObject that makes an object the newest of that name."""
        if persist is None and name in self.persistent:
            persist = True
        version = version or secrets.token_hex(16)
        return {"name": name, "sequence": self.after + 1, "version": version, "persist": persist}


def look_up(client: Client, word: str) -> Value | None:
    """The object of that name or handle, on this server."""
    with contextlib.suppress(errors.ObjectNotFoundError):
        found = ask(client, rpc.GET_OBJECT, service.GetObjectRequest(object=object_ref(word)))
        value: Value = client._wrap(Slot.resident(found.object, None))
        return value
    return None


def check_name(name: str) -> None:
    """A name with a handle's prefix cannot be looked up, so its old copies would stay."""
    if object_ref(name).handle:
        raise ValueError(f"the name {name!r} would be taken for a handle")


def _revision(copy: Value) -> Revision:
    info = copy._info()
    return Revision(info.sequence, info.version)


def _newest(word: str, found: Mapping[Link, Value | None], down: Failures) -> Copies:
    copies = {link: copy for link, copy in found.items() if copy is not None}
    if not copies and down:
        raise summary(f"no server that is up has {word!r}, and these are down", down)
    if not copies:
        raise errors.ObjectNotFoundError(f"none of {listed(found)} has the object {word!r}")
    revisions = set(map(_revision, copies.values()))
    oldest, newest = min(revisions), max(revisions)
    # A copy without a sequence may be older or newer than any other.
    if len(copies) > 1 and not oldest.sequence and (oldest != newest or not newest.version):
        raise errors.CopiesDisagreeError(
            f"the copies of {word!r} on {listed(copies)} are not of one put: put or delete that "
            "name again"
        )
    return {link: copy for link, copy in copies.items() if _revision(copy) == newest}


class Names:
    """Thread-safe. Keeps no state: each call asks the servers."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def together(self, words: Sequence[str], everywhere: bool = False) -> dict[Link, list[Value]]:
        """The servers that are up and have all these names or handles, each with its copies."""
        if not words:
            return {link: [] for link in self._members.with_retries(self._members.up)}

        def look() -> dict[Link, list[Value]]:
            # A put may have moved a name between two servers' answers.
            with contextlib.suppress(errors.ObjectNotFoundError):
                return self._together(words, everywhere)
            return self._together(words, everywhere)

        for pause in _PAUSES_FOR_A_PUT:
            with contextlib.suppress(errors.CopiesDisagreeError):
                return self._members.with_retries(look)
            time.sleep(pause)
        return self._members.with_retries(look)

    def begin_write(self, names: Sequence[str]) -> Write:
        """Needs every server."""
        for name in names:
            check_name(name)
        servers = self._members.require_all()
        copies: list[data.ObjectInfo] = []
        # A put may have moved a name between two servers' answers.
        for _ in range(2):
            if missing := set(names) - {copy.name for copy in copies}:
                copies += self._every_copy(missing)
        persistent = {copy.name for copy in copies if copy.persistent}
        return Write(servers, {copy.name for copy in copies}, persistent)

    def bind(self, copies: Mapping[Link, Value | str], **changes: Any) -> data.ObjectInfo:
        """Updates the copies. If that gives them a name, the other servers drop older ones."""
        members, name = self._members, changes.get("name")
        taken, refused = members.each(
            copies, lambda link, client: client._update(copies[link], **changes)
        )
        if not taken:
            raise summary("no server took the change", refused)
        problems = [summary("these did not take it", refused)] if refused else []
        if name:
            revision = Revision(changes["sequence"], changes["version"])
            if kept := self._drop_older(name, revision, spared=taken):
                problems.append(summary("these did not drop their old copy", kept))
        if problems:
            what = repr(name) if name else "the change"
            raise type(problems[0])(
                f"{listed(taken)} took {what}, but " + ", and ".join(map(str, problems))
            )
        return next(iter(taken.values()))

    def publish(self, link: Link, names: Sequence[str], write: Write, succeeded: bool) -> bool:
        """Has the others drop each name that work has bound there. False if there is none."""
        link.connect()
        try:
            found = link.call(lambda client: [look_up(client, name) for name in names])
            # Unless it has restarted, the work did not bind that name, or a newer write has won.
            missed = succeeded and any(copy is None for copy in found)
            if missed and link.call(describe).start_id != write.servers[link].start_id:
                raise errors.UnavailableError("it has restarted")
        except errors.UnavailableError as error:
            raise errors.UnavailableError(
                f"what the work wrote may have been lost with {link.address}, and the old copies "
                f"were left alone: {error}"
            ) from None
        bound = {
            name: _revision(copy)
            for name, copy in zip(names, found, strict=True)
            if copy is not None and _revision(copy).sequence > write.after
        }
        failures = [
            summary(f"{link.address} took {name!r}, but these did not drop their old copy", kept)
            for name, revision in bound.items()
            if (kept := self._drop_older(name, revision, spared=[link]))
        ]
        if failures:
            raise type(failures[0])("; ".join(map(str, failures)))
        return bool(bound)

    def update(
        self, target: Value | str, name: str | None, persist: bool | None, pin: bool | None
    ) -> data.ObjectInfo:
        write = self.begin_write([name] if name else [])
        found = self._copies(target.handle if isinstance(target, Value) else target)
        first = next(iter(found.values()))
        if first.name and object_ref(target).handle:
            found = self._copies(first.name)
        newest = _revision(next(iter(found.values())))
        # An older copy would stand for the name once the newest have left it.
        if first.name and newest.sequence and (kept := self._drop_older(first.name, newest, found)):
            raise summary(f"these did not drop their old copy of {first.name!r}", kept)
        # If the name is taken away, the copy that the user holds lives on and the others are freed.
        copies: dict[Link, Value | str] = dict(found)
        if isinstance(target, Value):
            copies = {k: target if v.handle == target.handle else v for k, v in found.items()}
        elif not name:
            copies = {link: copy.handle for link, copy in found.items()}
        if name and name != first.name:
            version = newest.version if first.name else ""
            return self.bind(copies, pin=pin, **write.binding(name, persist, version))
        # Leave out an unchanged name, or `bind` would drop it from servers where the update fails.
        return self.bind(copies, name=None if name else name, persist=persist, pin=pin)

    def delete(self, target: Value | str) -> None:
        reference = object_ref(target)
        name = reference.name
        if reference.handle:
            self._members.require_all()
            link, copy = next(iter(self._copies(reference.handle).items()))
            if not copy.name:
                return link.call(lambda client: Client.delete(client, reference.handle))
            name = copy.name
        write = self.begin_write([name])
        if not write.present:
            raise errors.ObjectNotFoundError(
                f"none of {listed(write.servers)} has the object {name!r}"
            )
        if kept := self._drop_older(name, Revision(write.after + 1, "")):
            raise summary(f"these did not drop their copy of {name!r}", kept)

    def _drop_older(self, name: str, revision: Revision, spared: Collection[Link] = ()) -> Failures:
        """Deletes older copies from the servers not `spared`, which also record the sequence."""
        request = service.DeleteObjectRequest(
            object=object_ref(name), sequence=revision.sequence, version=revision.version
        )

        def drop(_: Link, client: Client) -> None:
            with contextlib.suppress(errors.ObjectNotFoundError):
                client._connection.call(rpc.DELETE_OBJECT, request)

        others = [link for link in self._members.links if link not in spared]
        return self._members.each(others, drop)[1]

    def _every_copy(self, names: set[str]) -> list[data.ObjectInfo]:
        answers, down = self._members.ask_all(lambda c: [look_up(c, name) for name in names])
        if down:
            raise summary("nothing was changed, since these are down", down)
        return [copy._info() for found in answers.values() for copy in found if copy is not None]

    def _copies(self, word: str) -> Copies:
        """On all the servers, since a write must miss none."""
        return {link: copy for link, (copy,) in self.together([word], everywhere=True).items()}

    def _together(self, words: Sequence[str], everywhere: bool) -> dict[Link, list[Value]]:
        answers, down = self._members.ask_all(lambda c: {word: look_up(c, word) for word in words})
        if down and everywhere:
            raise summary("nothing was changed, since these are down", down)
        copies = {
            word: _newest(word, {link: found[word] for link, found in answers.items()}, down)
            for word in words
        }
        if links := [link for link in answers if all(link in each for each in copies.values())]:
            return {link: [copies[word][link] for word in words] for link in links}
        places = [f"{word!r} is on {listed(each)}" for word, each in copies.items()]
        places += [f"{link.address} is down" for link in down]
        raise (ApartWhileDownError if down else errors.OperandsApartError)(
            f"no one server has all the operands: {'; '.join(places)}. Put them with the same "
            "affinity= key, or with more replicas="
        )


class MemberClient(Client):
    """Makes `A.delete()` and `A.rename()` reach every copy, as those of the cluster do."""

    def __init__(
        self, connection: Connection, shared_memory: bool, progress: bool | None, names: Names
    ) -> None:
        super().__init__(connection, shared_memory, progress)
        self.names = names
        self._writes: list[Write] = []
        self._writes_lock = threading.Lock()

    @contextlib.contextmanager
    def writing(self, write: Write) -> Iterator[None]:
        """Meanwhile the server gives each name that this client binds a sequence and a version."""
        with self._writes_lock:
            self._writes.append(write)
            self._set_order()
        try:
            yield
        finally:
            with self._writes_lock:
                self._writes.remove(write)
                self._set_order()

    def _set_order(self) -> None:
        order = data.WriteOrder(
            after=max((write.after for write in self._writes), default=0),
            persistent_names=[name for write in self._writes for name in write.persistent],
        )
        self._connection.order = order if self._writes else None

    def update(
        self,
        target: Value | str,
        *,
        name: str | None = None,
        persist: bool | None = None,
        pin: bool | None = None,
    ) -> data.ObjectInfo:
        if isinstance(target, Value) and not target.name and not name:
            return super().update(target, name=name, persist=persist, pin=pin)
        return self.names.update(target, name, persist, pin)

    def delete(self, target: Value | str) -> None:
        if isinstance(target, Value) and not target.name:
            super().delete(target)
        else:
            self.names.delete(target)
