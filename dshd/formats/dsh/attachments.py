"""Images and files, which lie beside the sessions under the SHA-256 of their bytes."""

import hashlib
import io
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path

import msgspec

from dshd.conversation import Image, Losses
from dshd.errors import DshdError
from dshd.formats.dsh.events import Attachment, Block, Event
from dshd.formats.stage import Stage
from dshd.plan import Put
from dshd.system import fs

_IMAGE_TYPES = {"image/png": "PNG", "image/jpeg": "JPEG", "image/webp": "WEBP", "image/gif": "GIF"}
# An image that the engine cannot decode would fail every later turn. As a file of this name it does no harm.
_UNDECODABLE = {kind: "undecodable-" + kind.replace("/", ".") for kind in _IMAGE_TYPES}
_FILE_NAME = re.compile(r'[^\x00-\x1f\x7f<>:"|?*/\\]{1,255}(?<![. ])')
_MAX_DEPTH = 12
_EXIF_ORIENTATION = 0x0112


class Reference(msgspec.Struct, frozen=True):
    is_image: bool
    attachment: Attachment

    def path(self, home: Path) -> Path:
        digest = self.attachment.digest
        if self.is_image:
            return home / "attachments" / "v1" / "objects" / digest[:2] / digest
        if not _FILE_NAME.fullmatch(self.attachment.name):
            raise DshdError("dsh-attachment-invalid")
        return home / "attachments" / "v1" / "files" / digest[:2] / digest / self.attachment.name

    def verify(self, file: Path) -> None:
        """A wrong hash, type or dimension fails the next turn as surely as a missing image."""
        stated = self.attachment
        if not file.is_file():
            raise DshdError("dsh-attachment-missing", id=stated.digest[:12])
        if (file.stat().st_size, fs.digest(file)) != (stated.bytes, stated.digest):
            raise DshdError("dsh-attachment-damaged", id=stated.digest[:12])
        if self.is_image and _dimensions(file, stated.media_type) != (stated.width, stated.height):
            raise DshdError("dsh-attachment-invalid")

    def copy(self, file: Path, stage: Stage) -> Put:
        self.verify(file)
        target = self.path(stage.home)
        if not stage.has(target):
            with open(file, "rb") as source, stage.create(target) as copy:
                shutil.copyfileobj(source, copy)
        return stage.put(target, "shared")


def references(event: Event) -> Iterator[Reference]:
    """Found by structure, since many kinds of event can hold a message's blocks."""
    if b'"attachment"' in bytes(event.data):
        yield from _references(event.parse(object), _MAX_DEPTH)


def _references(value: object, depth: int) -> Iterator[Reference]:
    if isinstance(value, dict):
        if value.get("type") in ("image", "file") and isinstance(value.get("attachment"), dict):
            try:
                yield Reference(value["type"] == "image", msgspec.convert(value["attachment"], Attachment))
            except ValueError:
                raise DshdError("dsh-attachment-invalid") from None
        value = list(value.values())
    if isinstance(value, list) and depth:
        for item in value:
            yield from _references(item, depth - 1)


def image_type(block: Block) -> str | None:
    """The media type, if the block stands for an image."""
    if not block.attachment:
        return None
    if block.type == "image":
        return block.attachment.media_type
    return next((kind for kind, name in _UNDECODABLE.items() if name == block.attachment.name), None)


def stage_image(image: Image, stage: Stage, losses: Losses) -> tuple[Block, Put]:
    id = "sha256:" + hashlib.sha256(image.data).hexdigest()
    if size := _dimensions(io.BytesIO(image.data), image.media_type, must_decode=True):
        reference = Reference(True, Attachment(id, len(image.data), "", image.media_type, *size))
    else:
        losses["undecodable-image"] += 1
        reference = Reference(False, Attachment(id, len(image.data), _UNDECODABLE[image.media_type]))
    target = reference.path(stage.home)
    if not stage.has(target):
        stage.write(target, image.data)
    return Block("image" if size else "file", attachment=reference.attachment), stage.put(target, "shared")


def _dimensions(file: Path | io.BytesIO, media_type: str, must_decode: bool = False) -> tuple[int, int] | None:
    """Width and height after EXIF rotation, as the engine measures them."""
    import PIL.Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            PIL.Image.open(file, formats=[_IMAGE_TYPES[media_type]]) as image,
        ):
            width, height = image.size
            is_turned = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
            if must_decode and image.format == "PNG":
                image.verify()  # Its checksums tell as much as decoding would.
            elif must_decode:
                image.draft(None, (1, 1))
                image.load()
    except Exception:  # Pillow's decoders raise many kinds.
        return None
    return (height, width) if is_turned else (width, height)
