"""`dshctl`. Start-up is most of a small job's time, so the daemon gets something to do before the rest is imported."""

import os
import sys

from dshd.config.tools import this_caller
from dshd.errors import DshdError
from dshd.ipc.connection import tell
from dshd.system.host import allow_long_paths

_ASK_THE_CATALOG = ("continue", "resume", "list", "search", "show")


def main() -> int:
    allow_long_paths()
    words = sys.argv[1:]
    if words and words[0] in _ASK_THE_CATALOG and sys.platform == "linux":  # Only there are stores watched.
        _have_catalog_refreshed()
    from dshd.cli.commands import run_command

    return run_command(words)


def _have_catalog_refreshed() -> None:
    try:
        caller = this_caller()
    except (DshdError, OSError):  # The command will meet it again, and report it.
        return
    tell("catalog.refresh", {"caller": caller})


def run() -> None:
    """The installed program. Python's own way out would take a tenth of a short command, only to free memory."""
    status = main()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


if __name__ == "__main__":
    sys.exit(main())
