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
        for copy in copies:
            self._roots[copy.ref] = self._roots[copy.parent] = copy.root
            self._families[copy.root].append(copy)
            self._children[copy.store, copy.parent].append(copy)
            if copy.revision and not copy.undone:
                self._written[copy.store, copy.ref.id] = copy

    def root(self, ref: Ref) -> Ref | None:
        return self._roots.get(ref)

    def family(self, root: Ref) -> list[Copy]:
        return self._families.get(root, [])

    def latest_from(self, parent: Ref, store: str) -> Copy | None:
        """What became of `parent` the last time it was taken to this store."""
        children = self._children.get((store, parent))
        return children[-1] if children else None

    def written(self, store: str, id: str) -> Copy | None:
        """How we last wrote this conversation, if we did."""
        return self._written.get((store, id))
