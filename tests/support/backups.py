"""DSHA backups in all four forms, and DSH logs to put in them. Equal inputs give equal bytes.

    python -m tests.support.backups DSH_HOME OUT [--form FORM] [--filler-mib N]

Use `pack` for a whole file, or its parts (`entries_of`, `container`, `envelope`, ...) to build a faulty one.
"""

import argparse
import hashlib
import io
import json
import random
import struct
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import zstandard
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dshd.formats.dsh import layout

FORMS = ("envelope", "container", "encrypted", "legacy")
PASSWORD = "sample 密码 for dshd"
SECRET = b"sk-sample-must-never-be-imported"
CREDENTIALS = "data-f8cb02a2e992726528fd"
AREAS = ("attachments", "sessions", "storages")
PHONE_CWD = "/root/deepseek-harness"


@dataclass
class Entry:
    root: str
    path: str
    data: bytes | Callable[[], bytes] = b""
    kind: str = "FILE"
    size: int | None = None  # Needed when `data` is made on demand.
    fields: dict = field(default_factory=dict)  # Added to its record, or put in place of the right values.

    def __post_init__(self):
        self.size = len(self.data) if self.size is None else self.size

    def load(self):
        return self.data() if callable(self.data) else self.data


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def entries_of(home, filler_bytes=0):
    """A DSH home's sessions, attachments and registry, with an API key that must never be unpacked."""
    entries = [Entry(CREDENTIALS, "", b"refs:\n  DEEPSEEK_API_KEY: " + SECRET + b"\n")]
    for root in AREAS:
        for file in sorted(Path(home, root).rglob("*")):
            path = file.relative_to(Path(home, root)).as_posix()
            if file.is_dir():
                entries.append(Entry(root, path, kind="DIRECTORY"))
            else:
                entries.append(Entry(root, path, file.read_bytes, size=file.stat().st_size))
    return [*entries, *filler(filler_bytes)]


def filler(total):
    """A project of 16 to 496 KiB files: three quarters like source code, one quarter noise."""
    if not total:
        return
    rng = random.Random(5)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz_", k=rng.randint(2, 11))) for _ in range(4000)]
    tokens = rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=400_000)
    marks = rng.choices([" ", " ", " ", ".", "(", ");\n  ", " = ", ", "], k=len(tokens))
    corpus = "".join(map("".join, zip(tokens, marks, strict=True))).encode()

    def content(number, size):
        own = random.Random(number)
        start = own.randrange(len(corpus) - size)
        return own.randbytes(size) if number % 4 == 3 else corpus[start : start + size]

    number = 0
    while total:
        size = min(total, rng.randint(16 << 10, 496 << 10))
        yield Entry("project-0", f"part{number // 64}/file{number}", lambda n=number, s=size: content(n, s), size=size)
        total, number = total - size, number + 1


def scope_of(root):
    return "sessions" if root in AREAS else "projects" if root.startswith("project-") else "settings"


def container(entries, **manifest_fields):
    """(size, chunks). The size is known first, as a tar header needs it."""

    def record(entry, digest):
        described = {"root": entry.root, "path": entry.path, "kind": entry.kind, "scope": scope_of(entry.root)}
        described |= {"size": entry.size, "sha256": digest if entry.kind == "FILE" else "", **entry.fields}
        return struct.pack(">i", len(text := compact(described))) + text + struct.pack(">q", described["size"])

    manifest = {
        "operation": "EXPORT",
        "createdAt": 1793000000000,
        "appVersion": "0.2.1-rc.2",
        "runtime": "0.2.1-rc.2",
        "dataFormat": "UNINSPECTED",
        "sensitivePolicy": "UNENCRYPTED",
        "plugins": {},
        "roots": [{"id": root, "scope": scope_of(root)} for root in dict.fromkeys(entry.root for entry in entries)],
        "integrity": "QUIESCENT",
        "formatVersion": 5,
        "entries": len(entries),
        "bytes": sum(entry.size for entry in entries),
    }
    text = compact(manifest | manifest_fields)
    start, end = b"DSHADATA" + struct.pack(">i", 5), struct.pack(">ii", -1, len(text)) + text

    def chunks():
        whole = hashlib.sha256(start)
        yield start
        for entry in entries:
            data = entry.load()
            for chunk in (record(entry, hashlib.sha256(data).hexdigest()), data):
                whole.update(chunk)
                yield chunk
        whole.update(end)
        yield end + whole.digest()

    return len(start + end) + 32 + sum(len(record(entry, "0" * 64)) + entry.size for entry in entries), chunks()


def encrypted(size, chunks, password=PASSWORD):
    salt, nonce = bytes(range(16)), bytes(12)
    header = b"DSHABAK5" + struct.pack(">iii", 5, 600_000, 1) + salt + nonce

    def sealed():
        key = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 600_000)
        cipher = Cipher(algorithms.AES(key), modes.GCM(nonce)).encryptor()
        cipher.authenticate_additional_data(header)
        yield header
        yield from map(cipher.update, chunks)
        yield cipher.finalize() + cipher.tag

    return len(header) + size + 16, sealed()


def tar_member(name, size=0, chunks=(), **fields):
    info = tarfile.TarInfo(name)
    for key, value in {"size": size, "mode": 0o600, **fields}.items():
        setattr(info, key, value)
    yield info.tobuf(tarfile.GNU_FORMAT)
    yield from chunks
    yield bytes(-size % 512)


def envelope(size, chunks):
    yield from tar_member("portable.dshbak", size, chunks)
    yield from tar_member("README.txt", 15, [b"A test backup.\n"])
    yield bytes(1024)


def legacy(entries, version=4):
    inventory = {}
    for entry in entries:
        folder = {CREDENTIALS: ".dsh/.credentials.yaml", "project-0": ".dsha-workdir"}.get(entry.root)
        name = "/".join(filter(None, (folder or f".dsh/{entry.root}", entry.path)))
        if entry.kind == "DIRECTORY":
            inventory[name] = {"directory": True}
            yield from tar_member(name, type=tarfile.DIRTYPE)
        else:
            inventory[name] = {"size": entry.size, "sha256": hashlib.sha256(data := entry.load()).hexdigest()}
            yield from tar_member(name, entry.size, [data])
    manifest = compact({"formatVersion": version, "scope": "full", "inventory": inventory})
    yield from tar_member(".dsha-backup-manifest.json", len(manifest), [manifest])
    yield bytes(1024)


def gzipped(chunks, level=6):
    packer = zlib.compressobj(level, wbits=31)
    yield from map(packer.compress, chunks)
    yield packer.flush()


def save(out, chunks):
    with open(out, "wb") as file:
        file.writelines(chunks)
    return Path(out)


def pack(entries, out, form="envelope", level=6):
    """`entries` is a list of them, or a DSH home. The encrypted form has the password `PASSWORD`."""
    entries = entries if isinstance(entries, list) else entries_of(entries)
    if form == "legacy":
        return save(out, gzipped(legacy(entries), level))
    size, chunks = encrypted(*container(entries)) if form == "encrypted" else container(entries)
    return save(out, gzipped(envelope(size, chunks), level) if form == "envelope" else chunks)


def conversation(*prompts):
    """v4 events without seqs, one turn a prompt. Earlier turns stay the same when later ones are added."""
    rows = []
    for turn, prompt in enumerate(prompts, 1):
        place = {"turn": turn, "step": 1}

        def message(role, source, text, turn=turn):
            content = [{"type": "text", "text": text}] if text else []
            return {"id": f"{role}-{turn}", "role": role, "source": source, "content": content}

        model = {"kind": "model", "provider": "deepseek-official", "model": "deepseek-flash"}
        head = {**place, "message": message("system", {"kind": "system-prompt"}, "")}
        answer = {**place, "stream": [], "message": message("assistant", model, f"answer to {prompt}")}
        rows += [
            row("turn/start", {"turn": turn}),
            row("step/start", place),
            *([row("system/message", head, surfaceOp="append")] if turn == 1 else []),
            row("user/message", message("user", {"kind": "user"}, prompt), surfaceOp="append"),
            row("assistant/message", answer, surfaceOp="append"),
            row("step/end", place),
            row("turn/end", {"turn": turn, "reason": {"kind": "completed"}}),
        ]
    return rows


def row(type, data, **envelope):
    return {"type": type, "data": data, **envelope}


def log_bytes(header, rows):
    lines = (compact({"seq": seq, "time": 1760000000000 + seq, **each}) + b"\n" for seq, each in enumerate(rows))
    compress = zstandard.ZstdCompressor(write_checksum=True).compress
    return compress(compact(header) + b"\n") + compress(b"".join(lines))


def session(id, rows, cwd=PHONE_CWD, version=4, **fields):
    header = {"type": "session", "version": version, "id": id, "createdAt": 1760000000000, "cwd": cwd}
    header |= {"delegationDepth": 0, **({"isSeeded": False} if version >= 2 else {}), **fields}
    name = f"session{f'.v{version}' if version else ''}.jsonl.zstd"
    return Entry("sessions", f"{layout.project_key(cwd)}/{layout.segment(id)}/{name}", log_bytes(header, rows))


def place(home, *entries):
    """Put entries into a DSH home. Returns the last one's path."""
    for entry in entries:
        (path := Path(home, entry.root, entry.path)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(entry.load())
    return path


def rows_in(log):
    """The header and events of a log, read without dshd."""
    data = Path(log).read_bytes()
    if str(log).endswith(".zstd"):
        data = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
    return [json.loads(line) for line in data.split(b"\n") if line]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pack a DSH home as a DSHA backup.")
    parser.add_argument("home", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--form", choices=FORMS, default="envelope")
    parser.add_argument("--filler-mib", type=int, default=0, help="add a project folder of this size")
    arguments = parser.parse_args()
    pack(entries_of(arguments.home, arguments.filler_mib << 20), arguments.out, arguments.form)
