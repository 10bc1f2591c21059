"""Rows as Claude Code writes them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.corpus.session import Call, Row, Session, Step


class ClaudeSession(Session):
    VERSION = "2.1.358"
    MODEL = "claude-opus-5-6"
    leaf: str | None = None
    prompt_id = prompt_text = shape_hash = ""

    def path(self) -> Path:
        return Path(".claude/projects", re.sub("[^A-Za-z0-9]", "-", self.cwd), f"{self.id}.jsonl")

    def node(self, kind: str, parent: str | None, **fields: Any) -> Row:
        self.leaf = self.new_id()
        return {
            "parentUuid": parent,
            "isSidechain": False,
            "type": kind,
            **fields,
            "uuid": self.leaf,
            "timestamp": self.tick(),
            "userType": "external",
            "entrypoint": "cli",
            "cwd": self.cwd,
            "sessionId": self.id,
            "version": self.VERSION,
            "gitBranch": "main",
        }

    def note(self, kind: str, **fields: Any) -> Row:
        return {"type": kind, **fields, "sessionId": self.id}

    def begin(self, preamble: str) -> Iterator[Row]:
        self.preamble = preamble
        yield self.note("queue-operation", operation="dequeue", timestamp=self.tick())

    def prompt(self, text: str) -> Iterator[Row]:
        self.prompt_id, self.prompt_text = self.new_id(), text
        message = {"role": "user", "content": text}
        yield self.node("user", self.leaf, promptId=self.prompt_id, message=message, permissionMode="default")
        if not self.shape_hash:
            self.shape_hash = self.rng.randbytes(32).hex()
            yield self.node("attachment", self.leaf, attachment={"type": "date", "date": self.tick()[:10]})
            shape = {"system": [{"type": "text", "text": self.preamble}], "tools": []}
            yield self.note("api-request-shape", shapeHash=self.shape_hash, timestamp=self.tick(), shape=shape)

    def tool(self, call: Call) -> tuple[str, Row, Any, Any]:
        """Name, input, the result that the model sees, and the copy that the UI shows."""
        file = f"{self.cwd}/{call.subject}"
        if call.kind == "shell":
            shown = {"stdout": call.output, "stderr": "", "interrupted": False, "isImage": False}
            return "Bash", {"command": call.subject}, self.counted(call.output), shown
        if call.kind == "read":
            lines = call.output.split("\n")
            numbered = "\n".join([f"{n}\t{line}" for n, line in enumerate(lines, 1)])
            facts = {"filePath": file, "content": call.output, "numLines": len(lines), "startLine": 1}
            return "Read", {"file_path": file}, self.counted(numbered), {"type": "text", "file": facts}
        if call.kind == "write":
            shown = {"type": "create", "filePath": file, "content": call.body, "structuredPatch": []}
            return "Write", {"file_path": file, "content": call.body}, self.counted(call.output), shown
        blocks = [{"type": "text", "text": self.counted(call.output)}]
        return "mcp__logs__search", {"query": call.subject}, blocks, blocks

    def step(self, step: Step) -> Iterator[Row]:
        rng, request = self.rng, self.new_id()
        yield self.note(
            "api-request",
            id=request,
            timestamp=self.tick(),
            shapeHash=self.shape_hash,
            params={"model": self.MODEL, "max_tokens": 128_000, "thinking": {"type": "adaptive"}},
            tail=[rng.randbytes(32).hex(), rng.randbytes(32).hex()],
            requestDigest=rng.randbytes(32).hex(),
        )
        cached = rng.getrandbits(12)
        envelope = {
            "id": self.token("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.MODEL,
            "stop_reason": "tool_use" if step.calls else "end_turn",
            "usage": {
                "input_tokens": rng.getrandbits(6),
                "cache_creation_input_tokens": cached,
                "cache_read_input_tokens": rng.getrandbits(17),
                "output_tokens": rng.getrandbits(10),
                "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
                "service_tier": "standard",
                "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": cached},
            },
        }

        def block(**content: Any) -> Row:  # each block of a response is a row of its own
            return self.node("assistant", self.leaf, message={**envelope, "content": [content]}, requestRef=request)

        if step.reasoning:
            yield block(type="thinking", thinking=step.reasoning, signature=self.texts.opaque(300))
        if step.text:
            yield block(type="text", text=step.text)
        waiting = []
        for call in step.calls:
            name, arguments, content, shown = self.tool(call)
            call_id = self.token("toolu")
            yield block(type="tool_use", id=call_id, name=name, input=arguments)
            result = {"tool_use_id": call_id, "type": "tool_result", "content": content, "is_error": call.failed}
            waiting.append((self.leaf, result, shown))
        for asked_in, result, shown in waiting:  # a result hangs off its own call: parallel calls fork the chain
            yield self.node(
                "user",
                asked_in,
                promptId=self.prompt_id,
                message={"role": "user", "content": [result]},
                toolUseResult=shown,
                sourceToolAssistantUUID=asked_in,
            )
        if not step.calls:
            yield self.note("last-prompt", lastPrompt=self.prompt_text[:200], leafUuid=self.leaf)
