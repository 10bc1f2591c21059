"""How Reasonix names a project's folder."""

import os
import re

_MAX_NAME_BYTES = 255
_KEPT_BYTES = 238


def slug(cwd: str) -> str:
    name = re.sub(r"[/\\:]", "-", cwd)
    data = os.fsencode(name)
    if len(data) <= _MAX_NAME_BYTES:
        return name
    fnv1a = 0xCBF29CE484222325
    for byte in data:
        fnv1a = (fnv1a ^ byte) * 0x100000001B3 % (1 << 64)
    return f"{data[:_KEPT_BYTES].decode(errors='ignore')}-{fnv1a:016x}"


def started_in(workspace: str, project: str) -> str:
    """A session records its repository's root, but is filed under, and resumes in, the folder it was started in."""
    return _descend(workspace, project) or workspace


def _descend(folder: str, project: str) -> str:
    if slug(folder) == project:
        return folder
    if not (project.startswith(slug(folder) + "-") and os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return ""
    return next(filter(None, (_descend(os.path.join(folder, name), project) for name in os.listdir(folder))), "")
