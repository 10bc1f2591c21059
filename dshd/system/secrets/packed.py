"""The files inside a compressed one, where a search of its own bytes finds no key. Office's documents are ZIP files."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO, cast

_MOST_BYTES = 256 << 20  # A small file can unpack to any size.
_BLOCK_BYTES = 1 << 20
LONGEST_KEY = 16 << 10  # Blocks that are searched one by one overlap by this much.
_DEEPEST = 3
_ZIP = b"PK\x03\x04"
_Member = zipfile.ZipExtFile | gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile
_STREAMS: dict[bytes, Callable[[BinaryIO], _Member]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
# RuntimeError is for a file with a password, or with a method that Python lacks.
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def is_packed(start: bytes) -> bool:
    return start.startswith((_ZIP, *_STREAMS))


def texts_in(file: BinaryIO) -> Iterator[str]:
    """In pieces that overlap, as far as it can be read. Without its NULs, UTF-16 shows its keys too."""
    total = 0
    for block in _blocks(file, _DEEPEST):
        yield block.replace(b"\0", b"").decode(errors="replace")
        if (total := total + len(block)) > _MOST_BYTES:
            return


def _blocks(file: BinaryIO, depth: int) -> Iterator[bytes]:
    with suppress(*_UNREADABLE):
        for member in _members(file):
            with suppress(*_UNREADABLE), member:
                block = b""
                if depth > 1 and is_packed(member.peek(8)):
                    yield from _blocks(io.BytesIO(member.read(_MOST_BYTES // _DEEPEST)), depth - 1)
                while more := _read(member):
                    yield (block := block[-LONGEST_KEY:] + more)


def _read(member: _Member) -> bytes:
    """One block. `read` would drop all of it at a damaged end."""
    block = bytearray()
    with suppress(*_UNREADABLE):
        while len(block) < _BLOCK_BYTES and (more := member.read1(_BLOCK_BYTES)):
            block += more
    return bytes(block)


def _members(file: BinaryIO) -> Iterator[_Member]:
    start = file.read(8)
    file.seek(0)
    if start.startswith(_ZIP):
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                with suppress(*_UNREADABLE):
                    yield cast(zipfile.ZipExtFile, archive.open(entry))
    for magic, opener in _STREAMS.items():
        if start.startswith(magic):
            yield opener(file)
