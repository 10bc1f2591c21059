"""A running `dsh web`."""

import json
import re
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from typing import NamedTuple

from tests.support.clients.base import folder, read_settings
from tests.support.clients.process import DEADLINE, ClientError, wait_for

REGISTRY = ".dsh/storages/workspace.json"
LOGIN = re.compile(r"(http://127\.0\.0\.1:\d+)/\?token=[\w-]+(?=\s)")


class Workspace(NamedTuple):
    id: str
    title: str
    path: str


class SidebarRow(NamedTuple):
    id: str
    title: str | None  # what the sidebar shows before the session is opened; None without a cache record
    cwd: str
    workspace: Workspace | None  # None under "Ungrouped"
    updated_at: int
    log_title: str | None = None
    error: str | None = None  # why the engine cannot read a session that it lists


class Engine:
    def __init__(self, client, process, log):
        self.client, self.model, self.process, self.log = client, client.model, process, log
        login = self.wait(lambda: LOGIN.search(log.read_text()), "DSH did not start")
        self.url = login[1]
        self.browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self.browser.open(login[0], timeout=DEADLINE).close()

    def wait(self, attempt, failure):
        return wait_for(attempt, self.process, lambda: f"{failure}: {self.complaints()}")

    def complaints(self):
        """The engine's output without stack frames, its login, and the plugins that this build always lacks."""
        lines = self.log.read_text().splitlines()
        return "\n".join(line for line in lines if not re.search(r"^\s+at |token=|ERR_MODULE_NOT_FOUND", line))[:2000]

    def call(self, method, **args):
        body = {"type": "client-request", "rpcId": str(uuid.uuid4()), "method": method, "payload": {"args": args}}
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/{method}", json.dumps(body).encode(), headers)
        try:
            with self.browser.open(request, timeout=DEADLINE) as response:
                result = json.load(response)["result"]
        except urllib.error.HTTPError as error:
            raise ClientError(f"{method}: {error}: {self.complaints()}") from None
        if not result["ok"]:
            raise ClientError(f"{result['error']['code']}: {result['error']['message']}")
        return result.get("value")

    def events(self, session):
        """Every event of a session as the engine reads it. This does not open the session for writing."""
        last = self.call("session/projections", request={"sessionId": session})["asOfSeq"]
        request = {"address": {"kind": "session", "sessionId": session}, "throughSeq": last, "maxMessages": 10**6}
        return [record["event"] for record in self.call("session/page", request=request)["records"]]

    def turn(self, session, text, *parts):
        """Send a prompt, wait for its turn to end, and return the last answer."""
        mark = str(uuid.uuid4())
        content = [{"type": "text", "text": text}, *parts]
        self.call(
            "session/prompt", request={"sessionId": session, "requestId": mark, "mode": "queue", "content": content}
        )

        def finished():
            events = self.events(session)
            prompts = [event for event in events if event["type"] in ("agent/inbox/spliced", "user/message")]
            ours = [event for event in prompts if mark in json.dumps(event["data"])]
            since = events[ours[-1]["seq"] :] if ours else []
            reason = next((event["data"]["reason"] for event in since if event["type"] == "turn/end"), None)
            self.client.check_accepted()
            if reason and reason["kind"] != "completed":
                raise ClientError(json.dumps(reason))
            return reason and since[0]["type"] == "user/message" and since

        answers = [
            event for event in self.wait(finished, "the turn did not end") if event["type"] == "assistant/message"
        ]
        return "".join(block["text"] for block in answers[-1]["data"]["message"]["content"] if block["type"] == "text")

    def registry(self):
        return read_settings(self.client.home / REGISTRY)

    def workspaces(self):
        return self.registry()["tables"]["workspaces"]

    def create(self, cwd):
        """A new session, in the workspace of cwd if there is one."""
        cwd = str(folder(cwd))
        key = next((key for key, workspace in self.workspaces().items() if workspace["path"] == cwd), None)
        return self.call("session/create", request={"workspaceId": key} if key else {"cwd": cwd})["sessionId"]

    def rows(self, cwd=None):
        """The sidebar's rows, for one folder or all: no subagent runs, nothing archived or blank."""
        items = self.call("session/list", _request={})["items"]
        # A new, blank session makes the engine rewrite its workspace without the members that it rejects.
        for workspace in self.workspaces().values():
            if Path(workspace["path"]).is_dir():
                self.create(workspace["path"])
        owners = {
            session: Workspace(key, workspace["title"], workspace["path"])
            for key, workspace in self.workspaces().items()
            for session in workspace["sessionIds"]
        }
        archived = self.registry()["global"].get("archivedSessionIds", ())
        return [
            self.row(item, owners.get(item["sessionId"]))
            for item in items
            if not (item.get("origin") == "subagent" or item["blank"] or item["sessionId"] in archived)
            and (cwd is None or Path(item["cwd"]).resolve() == Path(cwd).resolve())
        ]

    def row(self, item, workspace):
        title = item.get("projections", {}).get("values", {}).get("title")
        row = SidebarRow(item["sessionId"], title, item["cwd"], workspace, item["updatedAt"])
        try:
            values = self.call("session/projections", request={"sessionId": row.id})["values"]
        except ClientError as error:
            return row._replace(error=str(error))
        return row._replace(log_title=values.get("title"))
