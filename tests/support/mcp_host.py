"""`dshctl mcp`, called as a coding agent calls it."""

import json
import subprocess
from contextlib import contextmanager

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}


class Refused(Exception):
    pass


class Server:
    def __init__(self, process):
        self.process = process

    def ask(self, method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=self.process.stdin,
            flush=True,
        )
        return json.loads(self.process.stdout.readline())["result"]

    def use(self, name, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)
        if result.get("isError"):
            raise Refused(result["content"][0]["text"])
        return json.loads(result["content"][0]["text"])


@contextmanager
def serving(home, *words, **options):
    with home.popen("dshctl", "mcp", *words, stdin=subprocess.PIPE, **options) as process:
        server = Server(process)
        server.ask("initialize", **HELLO)
        yield server
    assert process.returncode == 0
