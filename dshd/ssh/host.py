"""Whom to log in to."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from dshd.config.sync import SyncSettings
from dshd.errors import DshdError

_ADDRESS = re.compile(
    r"(?:(?P<user>[^-\s/:][^\s/:]*)@)?(?:\[(?P<ip>[\w:.%]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d+))?"
)
_URL = re.compile(r"ssh://([^/]+)(/.*)")
_SCP = re.compile(r"((?:[^/:]+@)?(?:\[[^]]+\]|[^/:]{2,})):(?!//|:)(.+)")  # One letter is a Windows drive.


class Host(NamedTuple):
    """What is left empty comes from ~/.ssh/config."""

    name: str
    user: str = ""
    port: int | None = None
    key: str = ""

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return (f"{self.user}@" if self.user else "") + name + (f":{self.port}" if self.port else "")

    @classmethod
    def parse(cls, text: str) -> "Host":
        """`[USER@]HOST[:PORT]`, where HOST may be an alias."""
        match = _ADDRESS.fullmatch(text)
        if not match or not 0 < int(match["port"] or 22) < 65_536:
            raise DshdError("ssh-bad-host", host=text)
        return cls(match["name"] or match["ip"], match["user"] or "", int(match["port"] or 0) or None)

    @classmethod
    def named(cls, text: str | None, sync: SyncSettings | None) -> "Host":
        """The host a user named, else the sync peer. Naming the peer brings its user, port and key along."""
        asked = cls.parse(text) if text else None
        if sync and sync.peer_host:
            port = None if sync.peer_port == 22 else sync.peer_port
            peer = cls(sync.peer_host, sync.peer_user, port, os.path.expanduser(sync.peer_key_path))
            if not asked or (asked.name == peer.name and asked.user in ("", peer.user)):
                return peer._replace(port=asked.port) if asked and asked.port else peer
        if not asked:
            raise DshdError("ssh-no-host")
        return asked


def split_git_url(url: str) -> tuple[Host, str] | None:
    """The host and path of a remote that git reaches over SSH."""
    if match := _URL.fullmatch(url):
        address, path = unquote(match[1]), unquote(match[2])
    elif match := _SCP.fullmatch(url):
        address, path = match.groups()
    else:
        return None
    if not _ADDRESS.fullmatch(address):
        return None
    return Host.parse(address), path[1:] if path.startswith("/~") else path
