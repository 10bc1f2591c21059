"""OpenCode: a SQLite database that we only read, and export files. See docs/formats/opencode.md."""

from dshd.formats.opencode.store import OpenCodeStore

__all__ = ["OpenCodeStore"]
