"""Whether any program can still write to a file that has lost its name.

A list of processes does not tell: it hides other accounts' files, and knows nothing of other containers or machines.
"""

import os
import sys
from pathlib import Path

import psutil

from dshd.system import fs

_SHARED_WITH_A_HOST = ("9p", "virtiofs", "vboxsf")


def are_gone(folder: Path, since: float) -> bool:
    """For the files under `folder`, which nobody has opened `since` that time. False unless it is certain."""
    try:
        if sys.platform != "win32" and _is_shared(folder):
            return False
        return all(_is_closed(file) for file in folder.rglob("*") if _is_regular(file)) or psutil.boot_time() > since
    except OSError:
        return False


def _is_regular(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _is_shared(folder: Path) -> bool:
    """Another machine may have the file open, and this kernel would not know."""
    real = folder.resolve()
    disks = [disk for disk in reversed(psutil.disk_partitions(all=True)) if real.is_relative_to(disk.mountpoint)]
    disk = max(disks, key=lambda disk: len(disk.mountpoint), default=None)
    return bool(disk and (":" in disk.device or disk.device.startswith("//") or disk.fstype in _SHARED_WITH_A_HOST))


def _is_closed(file: Path) -> bool:
    """Asks the kernel for what it grants only while the file has no writer. macOS has nothing of the kind."""
    try:
        if sys.platform == "win32":
            import _winapi

            unshared = _winapi.CreateFile(os.fspath(file), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
            _winapi.CloseHandle(unshared)
        else:
            with open(file, "rb") as opened:
                fs.lease(opened.fileno(), is_exclusive=False)
    except OSError:
        return False
    return True
