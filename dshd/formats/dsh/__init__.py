"""DeepSeek Harness: zstd event logs, their attachments, and the workspace registry. See docs/formats/dsh.md."""

from dshd.formats.dsh.store import DshStore

__all__ = ["DshStore"]
