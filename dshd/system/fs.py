"""Every durable change to the file system. Files are private (0600) and so are folders (0700)."""

import ctypes
import errno
import hashlib
import io
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dshd.system.host import on_android

if sys.platform == "win32":
    from dshd.system import windows

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_AT_FDCWD = -100
_NO_REPLACE = 4 if sys.platform == "darwin" else 1  # RENAME_EXCL, RENAME_NOREPLACE.
_EXCHANGE = 2  # RENAME_SWAP, RENAME_EXCHANGE.
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_SYNC_THREADS = 8
_SYNC_GROUP = 512
_FEW_SYNCS = 16  # One file with the folders above it. Starting threads would take longer than syncing these.
_READ_BYTES = 1 << 18
_APPEND_BYTES = 1 << 24  # Another writer cannot get into the middle of one write, so they are large.
_LEASE_TRIES, _LEASE_PAUSE_SECONDS = 50, 0.02


class _PrivateFile(io.FileIO):
    def __init__(self, path: Path, mode: str, *, must_exist: bool = False) -> None:
        make_folders(path.parent)
        unwanted = os.O_CREAT if must_exist else 0
        super().__init__(str(path), mode, opener=lambda name, flags: os.open(name, flags & ~unwanted, 0o600))

    def write(self, data: "ReadableBuffer", /) -> int:
        """The system's own error does not say which disk is full."""
        try:
            return super().write(data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None


def make_folders(path: Path) -> list[Path]:
    """Create `path` with its parents, and return those that were new, outermost first."""
    if path.is_dir():
        return []
    made = make_folders(path.parent) if path.parent != path else []
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not path.is_dir():
            raise
    return [*made, path]


def make_private(folder: Path) -> None:
    """Keep other users out of a folder of our own, which may have been there before."""
    if sys.platform == "win32":
        windows.restrict_to_user(folder)
    else:
        with suppress(OSError):  # Shared storage has no modes.
            folder.chmod(0o700)


def create(path: Path, buffering: int = 1 << 18) -> BinaryIO:
    """Open a file that must not exist yet. The caller syncs it."""
    return io.BufferedWriter(_PrivateFile(path, "x"), max(buffering, io.DEFAULT_BUFFER_SIZE))


def sync(path: Path, *, drain: bool = True) -> None:
    """Flush a file, or a folder's entries, to the disk. Without `drain`, macOS leaves it in the drive's cache."""
    if sys.platform == "win32" and path.is_dir():
        return  # Windows cannot open a folder; NTFS journals its entries.
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        if sys.platform == "darwin" and drain:
            import fcntl

            with suppress(OSError):  # Network volumes refuse it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    except OSError as error:
        # FUSE and Android's shared storage cannot sync a folder.
        if error.errno not in _UNSUPPORTED or not path.is_dir():
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def start_sync(file: BinaryIO) -> None:
    """Have Linux begin to write the file out, so that a later `sync` has less to wait for. It promises nothing."""
    if sys.platform == "linux" and not on_android() and hasattr(_libc(), "sync_file_range"):
        file.flush()
        _libc().sync_file_range(file.fileno(), ctypes.c_int64(0), ctypes.c_int64(0), _START_WRITING)


def sync_all(paths: Iterable[Path]) -> None:
    """Syncs that are in flight together share the file system's journal commits."""
    stream, devices = iter(paths), dict[int, Path]()
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        while group := list(dict.fromkeys(islice(stream, _SYNC_GROUP))):
            list((pool.map if len(group) > _FEW_SYNCS else map)(partial(sync, drain=False), group))
            if sys.platform == "darwin":
                devices |= {path.stat().st_dev: path for path in group}
    for path in devices.values():  # One drain covers all that was flushed to that device before; see fcntl(2).
        sync(path)


def rename_new(source: Path, target: Path) -> None:
    """Rename a file or folder; FileExistsError if the name is taken. The caller syncs the folders."""
    if not _rename_with(_NO_REPLACE, source, target):  # Windows needs no flag: its rename never replaces.
        # Without kernel support, a foreign writer of this very name could slip in between the two calls.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        _rename_patiently(os.rename, source, target)


def _rename_patiently(rename: Callable[[Path, Path], None], source: Path, target: Path) -> None:
    """Windows renames nothing that is open, and a virus scanner or an indexer opens each new file for a moment."""
    for _ in range(_LEASE_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return rename(source, target)
        time.sleep(_LEASE_PAUSE_SECONDS)
    try:
        rename(source, target)
    except PermissionError as error:
        if sys.platform == "win32" and (held := windows.open_file_among(source, target)):
            raise OSError(None, error.strerror, str(held), windows.SHARING_VIOLATION) from None
        raise


def exchange(one: Path, other: Path) -> bool:
    """Give each the other's name in one step. False where the system or the disk cannot."""
    return _rename_with(_EXCHANGE, one, other)


def _rename_with(flag: int, source: Path, target: Path) -> bool:
    """False where the system has no such call."""
    # Android's seccomp filter kills a process that tries renameat2.
    if sys.platform == "win32" or on_android():
        return False
    libc, old, new = _libc(), os.fsencode(source), os.fsencode(target)
    if sys.platform == "darwin":
        failed = libc.renamex_np(old, new, flag)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, flag)
    else:
        return False
    if failed and (code := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), str(source), None, str(target))
    return not failed


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def write_atomic(path: Path, data: bytes) -> None:
    """Replace a whole file, so that a crash leaves the old or the new one. A link is written through."""
    path = path.resolve()
    made = make_folders(path.parent)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with create(draft) as file:
            file.write(data)
        with suppress(OSError):  # A new file has no mode to keep, and shared storage has no modes.
            os.chmod(draft, stat.S_IMODE(path.stat().st_mode))
        sync(draft)
        _rename_patiently(os.replace, draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_all([path.parent, *(folder.parent for folder in made)])


def append(path: Path, data: bytes) -> None:
    """Add to a file that other programs append to as well."""
    with io.BufferedWriter(_PrivateFile(path, "a")) as file:
        file.write(data)
    sync_all([path, path.parent])


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Make `data` the end of a file of our own, from `offset` on. The caller syncs it."""
    with io.BufferedWriter(_PrivateFile(path, "r+")) as file:
        file.truncate(offset)
        file.seek(offset)
        file.write(data)


def append_file(path: Path, source: Path) -> None:
    """Add a file's bytes to one that exists. The caller syncs it."""
    with open(source, "rb") as added, io.BufferedWriter(_PrivateFile(path, "a", must_exist=True)) as file:
        shutil.copyfileobj(added, file, _APPEND_BYTES)


def overwrite(path: Path, offset: int, data: bytes) -> None:
    """The caller syncs it."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def cut(path: Path, size: int, expected_size: int) -> bool:
    """Shorten a file that others append to. False, with nothing done, if one has or keeps it open. The caller syncs.

    Outside Windows and without leases, a write can still come between the check and the cut.
    """
    for _ in range(_LEASE_TRIES):
        if file := _open_as_only_writer(path):
            with file:
                if is_unchanged := os.fstat(file.fileno()).st_size == expected_size:
                    file.truncate(size)
                return is_unchanged
        time.sleep(_LEASE_PAUSE_SECONDS)
    return False


def _open_as_only_writer(path: Path) -> io.FileIO | None:
    if sys.platform == "win32":
        descriptor = windows.open_as_only_writer(path)
        return None if descriptor is None else io.FileIO(descriptor, "r+")
    file = io.FileIO(path, "r+")
    if _take_lease(file.fileno(), is_exclusive=True):
        return file
    file.close()
    return None


def has_writer(path: Path) -> bool:
    """Whether some program has the file open for writing. False where the system cannot tell."""
    if sys.platform == "win32":
        with _open_as_only_writer(path) or nullcontext() as alone:
            return alone is None
    with open(path, "rb", buffering=0) as file:
        return not _take_lease(file.fileno(), is_exclusive=False)


def lease(descriptor: int, *, is_exclusive: bool) -> None:
    """Whoever opens the file then waits until the descriptor is closed. A shared lease minds only writers.

    Raises BlockingIOError if someone has it open already. Linux alone has leases, and not on every disk: elsewhere this
    raises another OSError.
    """
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    import fcntl

    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The usual SIGIO would end this process.
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK if is_exclusive else fcntl.F_RDLCK)


def _take_lease(descriptor: int, *, is_exclusive: bool) -> bool:
    """False only if it is certain that someone has the file open."""
    try:
        lease(descriptor, is_exclusive=is_exclusive)
    except OSError as error:
        # NFS answers "try again" as well, when it merely has no delegation of the file.
        return error.errno != errno.EAGAIN or _is_on_network(descriptor)
    return True


def _is_on_network(descriptor: int) -> bool:
    import psutil

    device = os.fstat(descriptor).st_dev
    shares = (disk for disk in psutil.disk_partitions(all=True) if disk.fstype.startswith(("nfs", "cifs", "smb")))
    return any(os.stat(disk.mountpoint).st_dev == device for disk in shares)


def set_time(path: Path, modified_ns: int) -> None:
    with suppress(PermissionError):  # Shared storage refuses it.
        os.utime(path, ns=(modified_ns, modified_ns))


def remove(path: Path) -> None:
    """Delete a file or a whole folder of our own, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def remove_empty_folders(top: Path) -> None:
    """Those under `top`, and then itself if that leaves it empty."""
    for folder, _, _ in os.walk(top, topdown=False):
        remove_if_empty(Path(folder))


def digest(path: Path, start: int = 0, end: int = sys.maxsize) -> str:
    """SHA-256 of a file, or of its bytes in that range."""
    sha = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while chunk := file.read(min(_READ_BYTES, end - file.tell())):
            sha.update(chunk)
    return sha.hexdigest()
