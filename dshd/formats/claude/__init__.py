"""Claude Code's conversations. The format is described in docs/formats/claude-code.md."""

from dshd.formats.claude.store import ClaudeStore

__all__ = ["ClaudeStore"]
