"""Pi: one JSON Lines file a session, holding a tree of entries. See docs/formats/pi.md."""

from dshd.formats.pi.store import PiStore

__all__ = ["PiStore"]
