"""Where the running daemon listens. It says so in a private file, beside its lock."""

import os

from dshd.system.folders import state_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

MAX_REQUEST_BYTES = 8 << 20


def endpoint_file() -> str:
    """Holds {"path"} for a Unix socket, or {"port", "token", "proof"} for loopback TCP."""
    return os.path.join(state_folder(), "endpoint.json")


def lock_file() -> str:
    return os.path.join(state_folder(), "dshd.lock")


def take_lock() -> "AbstractContextManager[object] | None":
    """The lock that a daemon holds all its life. None while one does."""
    import filelock

    try:
        return filelock.FileLock(lock_file(), mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        return None


def on_demand_marker() -> str:
    """Left by a client that asks the service manager for a daemon: that start must not sync."""
    return os.path.join(state_folder(), "on-demand")
