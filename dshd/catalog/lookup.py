"""From what a user typed to a conversation, straight from the stores."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from dshd.config.caller import Caller
from dshd.config.tools import TOOLS, tool_named
from dshd.conversation import Head, Ref
from dshd.errors import DshdError
from dshd.formats import open_store
from dshd.formats.store import Found, Store
from dshd.plan import Advance

_CANDIDATES_SHOWN = 10


class Candidate(NamedTuple):
    store: Store
    found: Found

    @property
    def ref(self) -> Ref:
        return Ref(self.store.tool, self.found.id)


class Shelf:
    """The conversations of one or more stores, newest file first."""

    def __init__(self, stores: list[Store], advance: Advance) -> None:
        self._advance = advance
        self.candidates: list[Candidate] = []
        for store in stores:
            try:
                self.candidates += [Candidate(store, found) for found in store.scan()]
            except (DshdError, OSError):
                if len(stores) == 1:  # Among several, one unusable store must not block the others.
                    raise
        self.candidates.sort(key=lambda candidate: (-candidate.found.modified_ns, candidate.found.path))

    @classmethod
    def of(cls, caller: Caller, tool: str | None, advance: Advance) -> "Shelf":
        return cls([open_store(name, caller) for name in ([tool] if tool else TOOLS)], advance)

    def keep_only(self, folder: str) -> None:
        self.candidates = [
            candidate for candidate, head in self._described(self.candidates) if same_folder(head.cwd, folder)
        ]

    def named(self, name: str, known_root: Callable[[Ref], Ref | None] = lambda _: None) -> Candidate | None:
        """By `tool:id` or id, else by a prefix of the id, else by title. Copies of one conversation are one answer,
        by their marks or by `known_root`."""
        if not name.strip():
            return None
        pool, id = self.candidates, name
        with suppress(DshdError, ValueError):  # A title can have a colon too.
            prefix, rest = name.split(":", 1)
            tool = tool_named(prefix)
            pool, id = [candidate for candidate in pool if candidate.store.tool == tool], rest
        id, title = id.strip().casefold(), name.strip().casefold()
        matches = (
            [candidate for candidate in pool if candidate.found.id == id]
            or [candidate for candidate in pool if candidate.found.id.casefold() == id]
            or [candidate for candidate in pool if id and candidate.found.id.casefold().startswith(id)]
            or [candidate for candidate, head in self._heads if head.title.casefold() == title and not head.hidden]
        )
        if len(matches) <= 1:
            return next(iter(matches), None)
        described = list(self._described(matches))
        marked = ((candidate.ref, _root(candidate, head)) for candidate, head in described)
        if len({known_root(ref) or known_root(root) or root for ref, root in marked}) == 1:
            return max(described, key=_recency)[0]
        listed = "\n  ".join(f"{each.store.tool}:{each.found.id}" for each in matches[:_CANDIDATES_SHOWN])
        raise DshdError("ambiguous-ref", count=len(matches), candidates=listed)

    def latest_in(self, folder: str) -> Candidate | None:
        """By the last message, not the file's time: a copy is a new file, but says nothing new."""
        best: tuple[Candidate, Head] | None = None
        for candidate, head in self._described(self.candidates):
            if best and candidate.found.modified_ns // 10**6 < _recency(best)[0] - 1000:
                break
            if head.title and not head.hidden and same_folder(head.cwd, folder):
                best = max(filter(None, (best, (candidate, head))), key=_recency)
        return best[0] if best else None

    @cached_property
    def _heads(self) -> list[tuple[Candidate, Head]]:
        return list(self._described(self.candidates))

    def _described(self, candidates: list[Candidate]) -> Iterator[tuple[Candidate, Head]]:
        for candidate in candidates:
            self._advance(0)
            try:
                yield candidate, candidate.store.describe(candidate.found)
            except (DshdError, OSError):
                continue


def same_folder(recorded: str, folder: str) -> bool:
    return os.path.isabs(recorded) and os.path.normcase(os.path.realpath(recorded)) == os.path.normcase(
        os.path.realpath(folder)
    )


def _root(candidate: Candidate, head: Head) -> Ref:
    return head.origin.root if head.origin and head.origin.root.id else candidate.ref


def _recency(described: tuple[Candidate, Head]) -> tuple[int, bool]:
    """Between equals the original wins: it has lost nothing."""
    candidate, head = described
    return head.updated or candidate.found.modified_ns // 10**6, head.origin is None
