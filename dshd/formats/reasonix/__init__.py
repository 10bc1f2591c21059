"""Reasonix: a folder a session, holding a log of zstd frames. See docs/formats/reasonix.md."""

from dshd.formats.reasonix.store import ReasonixStore

__all__ = ["ReasonixStore"]
