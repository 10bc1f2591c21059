"""The journal's copies, indexed for the questions that planning asks."""

from collections import defaultdict

from dshd.conversation import Ref
from dshd.plan import Copy


class Ledger:
    def __init__(self, copies: list[Copy]) -> None:
        """`copies` are oldest first."""
        self._roots: dict[Ref, Ref] = {}
        self._families: defaultdict[Ref, list[Copy]] = defaultdict(list)
        self._children: defaultdict[tuple[str, Ref], list[Copy]] = defaultdict(list)
        self._written: dict[tuple[str, str], Copy] = {}
        self._undone: set[tuple[str, str]] = set()
        for copy in copies:
            self._roots[copy.ref] = self._roots[copy.parent] = copy.root
            self._families[copy.root].append(copy)
            self._children[copy.store, copy.parent].append(copy)
            if copy.revision and copy.undone:
                self._undone.add((copy.store, copy.ref.id))
            elif copy.revision:
                self._written[copy.store, copy.ref.id] = copy

    def root(self, ref: Ref) -> Ref | None:
        return self._roots.get(ref)

    def family(self, root: Ref) -> list[Copy]:
        return self._families.get(root, [])

    def latest_from(self, parent: Ref, store: str) -> Copy | None:
        """What became of `parent` the last time it was taken to this store."""
        children = self._children.get((store, parent))
        return children[-1] if children else None

    def stands(self, copy: Copy) -> bool:
        """False when an undo may have taken the source out of it. One that was only found there rests on other jobs."""
        return not copy.undone and bool(copy.revision or (copy.store, copy.ref.id) not in self._undone)

    def written(self, store: str, id: str) -> Copy | None:
        """How we last wrote this conversation, if we did."""
        return self._written.get((store, id))
