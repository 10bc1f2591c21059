"""Codex's threads. The format is described in docs/formats/codex.md."""

from dshd.formats.codex.store import CodexStore

__all__ = ["CodexStore"]
