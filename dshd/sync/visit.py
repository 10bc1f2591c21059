"""Running the peer's command. The same channel goes on to offer the shared repository, which saves opening another."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import anyio

from dshd.api.sync import Held
from dshd.config.sync import SyncSettings
from dshd.errors import DshdError
from dshd.ssh.channel import Channel, Connection
from dshd.sync.git import brief
from dshd.sync.relay import Offer

_OUTPUT_BYTES = 4 << 20
_ENDED = re.compile(rb"\ndshd: the peer command ended with (\d+)\n")
_OURS = re.compile(rb"^dsh-mem-sync: dshd$", re.MULTILINE)
_HELD = re.compile(rb"^dsh-mem-sync: held ([a-z-]+) (.*)$", re.MULTILINE)
_NOT_RUNNABLE = (126, 127)


@dataclass
class Visit:
    status: int
    output: bytes
    offer: Offer | None
    has_shell: bool  # False for a key that may run one fixed command only.

    @property
    def is_ours(self) -> bool:
        return bool(_OURS.search(self.output))

    @property
    def held(self) -> list[Held]:
        found = _HELD.findall(self.output)
        return [Held(path.decode(errors="replace"), reason.decode(), "peer") for reason, path in found]

    @property
    def detail(self) -> str:
        words = _HELD.sub(b"", _OURS.sub(b"", self.output))
        return brief(words) if words.strip() else ""

    def failure(self, settings: SyncSettings) -> DshdError | None:
        facts = {"host": settings.peer_host, "command": settings.peer_command, "detail": self.detail}
        if self.status in _NOT_RUNNABLE:
            return DshdError("sync-no-peer-command", **facts)
        return DshdError("sync-peer-failed", status=self.status, **facts) if self.status else None


def command_line(settings: SyncSettings, bare: str | None, allowed: Collection[str] = (), gated: bool = False) -> str:
    """`peerCommand` is a line for the account's own shell, whichever that is. A gated line waits for a newline."""
    variables = f"DSH_SYNC_NAME={shlex.quote(settings.peer_env_name)}"
    if allowed:
        variables += " DSH_SYNC_ALLOW=" + shlex.quote("\n".join(sorted(allowed)))
    script = [
        *["read -r go || exit"] * gated,
        '"${SHELL:-sh}" -c "$0" </dev/null 2>&1',
        "ended=$?; echo; echo dshd: the peer command ended with $ended",
        *['exec git-upload-pack "$1"'] * bool(bare),
    ]
    return shlex.join(["sh", "-c", "; ".join(script), f"{variables} {settings.peer_command}", bare or ""])


def prepare(connection: Connection, settings: SyncSettings, bare: str | None) -> None:
    """Open the next visit's channel now, so that it will take one round trip instead of two."""
    line = command_line(settings, bare, gated=True)
    if connection.multiplexed and line not in connection.spares:
        connection.close_spares()
        connection.spares[line] = connection.start(line)


async def visit(connection: Connection, settings: SyncSettings, bare: str | None, allowed: Collection[str]) -> Visit:
    spare = None if allowed else connection.spares.pop(command_line(settings, bare, gated=True), None)
    channel = spare or connection.start(command_line(settings, bare, allowed))
    result = None
    try:
        with anyio.fail_after(settings.peer_timeout_ms / 1000):
            if spare:
                await spare.send(b"\n")
            result = await _listen(channel, bool(bare))
            if spare and not result.has_shell:  # The server has closed it, as some do with an idle channel.
                raise DshdError("ssh-link-lost", host=connection.host)
            return result
    except TimeoutError:
        raise DshdError("sync-peer-timeout", host=connection.host, seconds=settings.peer_timeout_ms // 1000) from None
    finally:
        if not (result and result.offer):
            channel.close()


async def _listen(channel: Channel[Any], offered: bool) -> Visit:
    output = b""
    while chunk := await channel.receive():
        output = output[-_OUTPUT_BYTES:] + chunk
        if ended := _ENDED.search(output, max(0, len(output) - len(chunk) - 64)):
            offer = Offer(channel, output[ended.end() :])
            usable = offered and await offer.read()
            return Visit(int(ended[1]), output[: ended.start()], offer if usable else None, has_shell=True)
    status = await channel.wait()
    return Visit(status, output + channel.stderr, None, has_shell=False)
