"""DeepSeek Harness, through the web API that its browser interface uses.

The 0.2.1rc2 wheel cannot load its workspace/* methods, so workspaces are written to and read from the registry file.
Nor can it open a v0-v3 log for writing: `resume` fails on those.
"""

import contextlib
import json
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests.support.clients.base import Client, folder, merge_settings, read_settings
from tests.support.clients.dsh_engine import REGISTRY, Engine
from tests.support.clients.process import ClientError


class Dsh(Client):
    program, store = "dsh", ".dsh"
    checks_signatures = False

    def configure(self):
        return {
            "DSH_HOME": str(self.home / self.store),
            "DEEPSEEK_BASE_URL": self.model.url,
            "DEEPSEEK_API_KEY": "dummy",
            "DSH_PERMISSION_MODE": "danger-full-access",
            "DSH_TELEMETRY_DISABLED": "1",
        }

    @contextlib.contextmanager
    def engine(self, script=None, env=None, args=()):
        if script is not None:
            self.model.play(script)
        args = "web", *args, "--no-open", "--port", "0"
        with (
            tempfile.NamedTemporaryFile() as log,
            self.start(self.home, *args, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            yield Engine(self, process, Path(log.name))

    def add_workspace(self, cwd):
        """Register a folder while the engine is stopped."""
        path, cwd = self.home / REGISTRY, folder(cwd)
        if not path.exists():
            empty = {"global": {"initialized": False, "workspaceIds": []}, "tables": {"workspaces": {}}}
            merge_settings(path, {"unit": {"name": "workspace", "version": 2}, **empty})
        registry = read_settings(path)
        if all(workspace["path"] != str(cwd) for workspace in registry["tables"]["workspaces"].values()):
            key, now = str(uuid.uuid4()), time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
            workspace = {"path": str(cwd), "title": cwd.name, "sessionIds": [], "createdAt": now, "updatedAt": now}
            registry["tables"]["workspaces"][key] = workspace
            registry["global"]["workspaceIds"].insert(0, key)
            path.write_text(json.dumps(registry))

    def record(self, cwd, tag="x"):
        self.add_workspace(cwd)
        prompts = self.begin_recording(
            tag, "bash", lambda word: {"command": f"echo {word}-{tag}", "description": f"Print {word}"}
        )
        with self.engine() as engine:
            session = engine.create(cwd)
            for prompt in prompts:
                engine.turn(session, prompt)
        return session

    def take_turn(self, cwd, conversation, prompt):
        with self.engine() as engine:
            engine.turn(conversation, prompt)
        # A turn can succeed on a log and leave it in a state that the next start refuses.
        with self.engine() as engine:
            try:
                engine.events(conversation)
            except ClientError as error:
                raise ClientError(f"the turn left a log that DSH cannot read again: {error}") from None

    def listed(self, cwd=None):
        with self.copy() as copy, copy.engine() as engine:
            return engine.rows(cwd)

    def shown(self, cwd, conversation, until=""):
        """The text in the messages and tool events that the engine hands to the browser."""
        with self.copy() as copy, copy.engine() as engine:
            events = engine.events(conversation)
        drawn = ("user/message", "assistant/message", "tool/call", "tool/result")
        return "\n".join(text for event in events if event["type"] in drawn for text in words_in(event["data"]))


def words_in(value):
    if isinstance(value, list):
        for member in value:
            yield from words_in(member)
    elif isinstance(value, dict):
        yield from (value[key] for key in ("name", "arguments", "text") if isinstance(value.get(key), str))
        yield from words_in([value.get("message"), value.get("content")])
