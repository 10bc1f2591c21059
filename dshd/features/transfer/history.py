"""What the journal remembers of the copies that earlier jobs wrote."""

import hashlib
from collections.abc import Callable

from dshd.api.transfer import Transfer
from dshd.conversation import Ref
from dshd.plan import Copy


class History:
    def __init__(self, about: Callable[[str], list[Copy]]) -> None:
        """`about` gives the copies that name an id as their own, their parent's or their root's; oldest first."""
        self._about = about

    def latest_from(self, parent: Ref, store: str, parent_stamp: str) -> Copy | None:
        """What became of `parent` the last time it was taken to this store, if it then had that stamp.

        A later time with another stamp does not count once it is undone.
        """
        children = (copy for copy in reversed(self._about(parent.id)) if (copy.store, copy.parent) == (store, parent))
        last = next((copy for copy in children if copy.parent_stamp == parent_stamp or not copy.undone), None)
        return last if last and last.parent_stamp == parent_stamp else None

    def written(self, store: str, id: str) -> Copy | None:
        """How we last wrote this conversation, if we did and have not undone it."""
        writes = (copy for copy in reversed(self._about(id)) if copy.revision and not copy.undone)
        return next((copy for copy in writes if (copy.store, copy.ref.id) == (store, id)), None)


def options_digest(request: Transfer) -> str:
    """Of all the options that decide what becomes of a source."""
    options = (request.cwd, request.maps, request.text_only, request.max_tokens, request.keep_secrets)
    return hashlib.sha256(ascii(options if request.rules else (*options, "no rules")).encode()).hexdigest()[:8]


def shape_of(request: Transfer) -> str:
    """Those of the options that decide a copy's content."""
    names = ("text_only", "max_tokens", "keep_secrets", "rules")
    return " ".join(f"{name}={getattr(request, name)}" for name in names)
