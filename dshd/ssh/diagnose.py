"""OpenSSH's command line and its complaints, for wherever it runs in our place or in git's."""

from dshd.errors import DshdError

CONNECT_SECONDS = 10
KEEPALIVE_SECONDS, KEEPALIVE_COUNT = 5, 2

OPENSSH_OPTIONS = (
    "-oBatchMode=yes",
    "-oStrictHostKeyChecking=yes",
    f"-oConnectTimeout={CONNECT_SECONDS}",
    f"-oServerAliveInterval={KEEPALIVE_SECONDS}",
    f"-oServerAliveCountMax={KEEPALIVE_COUNT}",
)


def diagnose(stderr: bytes, host: str) -> DshdError | None:
    """None if ssh's own words are not in there."""
    text = stderr.decode(errors="replace")
    if "HOST IDENTIFICATION HAS CHANGED" in text or "REVOKED HOST KEY" in text:
        return DshdError("ssh-host-key-changed", host=host)
    if "Host key verification failed" in text:
        return DshdError("ssh-unknown-host", host=host)
    if "Permission denied (" in text or "Too many authentication failures" in text:
        return DshdError("ssh-denied", host=host)
    for line in text.splitlines():
        if line.startswith(("ssh: connect to host", "ssh: Could not resolve", "kex_exchange_identification")):
            return DshdError("ssh-unreachable", host=host, cause=line.rpartition(": ")[2])
    return None
