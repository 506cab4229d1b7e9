"""Finds and changes names on all the servers of a cluster, as docs/cluster.md lays down."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from sparsed import _connection as rpc
from sparsed import errors
from sparsed._graph import Slot
from sparsed._members import ApartWhileDownError, Failures, Link, Members, ask, listed, summary
from sparsed.client import Client, _ref
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Value

# Copies differ for a moment while another client puts their name. In seconds.
_PAUSES_FOR_A_PUT = (0.02, 0.05, 0.1, 0.2)

Copies: TypeAlias = dict[Link, Value]


def look_up(client: Client, word: str) -> Value | None:
    """The object of that name or handle, on this server."""
    with contextlib.suppress(errors.ObjectNotFoundError):
        found = ask(client, rpc.GET_OBJECT, service.GetObjectRequest(object=_ref(word)))
        value: Value = client._wrap(Slot.resident(found.object, None))
        return value
    return None


def check_name(name: str) -> None:
    """Its old copies could not be found, and so would stay."""
    if _ref(name).handle:
        raise ValueError(f"the name {name!r} would be taken for a handle")


def new_version() -> str:
    return secrets.token_hex(16)


def _agreeing(word: str, found: Mapping[Link, Value | None], down: Failures) -> Copies:
    copies = {link: copy for link, copy in found.items() if copy is not None}
    if not copies and down:
        raise summary(f"no server that is up has {word!r}, and these are down", down)
    if not copies:
        raise errors.ObjectNotFoundError(f"none of {listed(found)} has the object {word!r}")
    versions = {copy.version for copy in copies.values()}
    if len(copies) > 1 and (len(versions) > 1 or None in versions):
        raise errors.CopiesDisagreeError(
            f"the copies of {word!r} on {listed(copies)} are not of one put: put or delete that "
            "name again"
        )
    return copies


def _drop(client: Client, name: str) -> bool:
    """Returns whether the server had the name."""
    with contextlib.suppress(errors.ObjectNotFoundError):
        Client.delete(client, name)
        return True
    return False


class Names:
    """Thread-safe. Keeps no state: each call asks the servers."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def together(self, words: Sequence[str], everywhere: bool = False) -> dict[Link, list[Value]]:
        """The servers that are up and have all these names or handles, each with its copies."""
        if not words:
            return {link: [] for link in self._members.patiently(self._members.up)}

        def look() -> dict[Link, list[Value]]:
            # A put may have moved a name between two servers' answers.
            with contextlib.suppress(errors.ObjectNotFoundError):
                return self._together(words, everywhere)
            return self._together(words, everywhere)

        for pause in _PAUSES_FOR_A_PUT:
            with contextlib.suppress(errors.CopiesDisagreeError):
                return self._members.patiently(look)
            time.sleep(pause)
        return self._members.patiently(look)

    def bind(self, copies: Mapping[Link, Value | str], **changes: Any) -> data.ObjectInfo:
        """Updates the copies. If that gives them a name, the other servers drop it."""
        members, name = self._members, changes.get("name")
        taken, refused = members.each(
            copies, lambda link, client: client._update(copies[link], **changes)
        )
        if not taken:
            raise summary("no server took the change", refused)
        problems = [summary("these did not take it", refused)] if refused else []
        if name:
            others = [link for link in members.links if link not in taken]
            if kept := members.each(others, lambda _, client: _drop(client, name))[1]:
                problems.append(summary("these did not drop their old copy", kept))
        if problems:
            what = repr(name) if name else "the change"
            raise type(problems[0])(
                f"{listed(taken)} took {what}, but " + ", and ".join(map(str, problems))
            )
        return next(iter(taken.values()))

    def update(
        self, target: Value | str, name: str | None, persist: bool | None, pin: bool | None
    ) -> data.ObjectInfo:
        check_name(name or "")
        self._members.require_all()
        found = self._copies(target.handle if isinstance(target, Value) else target)
        first = next(iter(found.values()))
        if first.name and _ref(target).handle:
            found = self._copies(first.name)
        copies: dict[Link, Value | str] = {link: copy.handle for link, copy in found.items()}
        if isinstance(target, Value):
            # Should they lose their name, the user's copy stays while it is held, and the rest go.
            copies = {k: target if v.handle == target.handle else v for k, v in found.items()}
        if name == first.name:  # That must not be dropped where the update fails.
            name = None
        version = new_version() if name and not (first.name and first.version) else None
        return self.bind(copies, name=name, version=version, persist=persist, pin=pin)

    def delete(self, target: Value | str) -> None:
        members = self._members
        members.require_all()
        reference = _ref(target)
        word = reference.name
        if reference.handle:
            word = next(iter(self._copies(reference.handle).values())).name or reference.handle
        had, kept = members.each(members.links, lambda _, client: _drop(client, word))
        if kept:
            raise summary(f"these did not drop their copy of {word!r}", kept)
        if not any(had.values()):
            raise errors.ObjectNotFoundError(f"none of {listed(had)} has the object {word!r}")

    def _copies(self, word: str) -> Copies:
        """On all the servers, since a write must miss none."""
        return {link: copy for link, (copy,) in self.together([word], everywhere=True).items()}

    def _together(self, words: Sequence[str], everywhere: bool) -> dict[Link, list[Value]]:
        answers, down = self._members.survey(lambda c: {word: look_up(c, word) for word in words})
        if down and everywhere:
            raise summary("nothing was changed, since these are down", down)
        copies = {
            word: _agreeing(word, {link: found[word] for link, found in answers.items()}, down)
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

    names: Names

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
