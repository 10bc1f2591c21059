"""Rows as Codex writes them."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tests.support.corpus.session import Call, Row, Session, Step


class CodexSession(Session):
    VERSION = "0.177.4"
    MODEL = "gpt-5.5"
    ordinal = -1
    turn_id = ""

    def path(self) -> Path:
        start = datetime.fromtimestamp(self.now // 1000, UTC)
        return Path(f".codex/sessions/{start:%Y/%m/%d}/rollout-{start:%Y-%m-%dT%H-%M-%S}-{self.id}.jsonl")

    def row(self, kind: str, /, **payload: Any) -> Row:
        self.ordinal += 1
        return {"timestamp": self.tick(), "ordinal": self.ordinal, "type": kind, "payload": payload}

    def item(self, **payload: Any) -> Row:
        """A row that the model sees."""
        row = self.row("response_item", **payload, internal_chat_message_metadata_passthrough={"turn_id": self.turn_id})
        return {**row, "metadata": {"client_authored": False}}

    def shown(self, **item: Any) -> Row:
        """The copy of an item that the UI shows."""
        ids = {"thread_id": self.id, "turn_id": self.turn_id}
        times = {"started_at_ms": self.now, "completed_at_ms": self.now}
        return self.row("event_msg", type="item_completed", **ids, item=item, **times)

    def begin(self, preamble: str) -> Iterator[Row]:
        yield self.row(
            "session_meta",
            session_id=self.id,
            id=self.id,
            timestamp=self.tick(),
            cwd=self.cwd,
            originator="codex-tui",
            cli_version=self.VERSION,
            source="cli",
            model_provider="openai",
            base_instructions={"text": preamble},
            history_mode="paginated",
        )

    def prompt(self, text: str) -> Iterator[Row]:
        first, self.turn_id = not self.turn_id, self.new_id()
        yield self.row("event_msg", type="task_started", turn_id=self.turn_id, model_context_window=258_400)
        if first:  # injected by the client, so not counted as a user message
            context = f"<environment_context>\n  <cwd>{self.cwd}</cwd>\n  <shell>bash</shell>\n</environment_context>"
            yield self.item(type="message", role="user", content=[{"type": "input_text", "text": context}])
        yield self.row(
            "turn_context",
            turn_id=self.turn_id,
            cwd=self.cwd,
            approval_policy="on-request",
            sandbox_policy={"type": "read-only"},
            model=self.MODEL,
            summary="auto",
        )
        yield self.item(type="message", role="user", content=[{"type": "input_text", "text": text}])
        content = [{"type": "text", "text": text, "text_elements": []}]
        yield self.shown(type="UserMessage", id=self.new_id(), content=content)

    def tool(self, call: Call) -> tuple[Row, Row | None, Row]:
        """The call, its UI copy if it has one, and its output."""
        call_id = self.token("call")
        if call.kind == "write":
            added = "+" + call.body.replace("\n", "\n+")
            patch = f"*** Begin Patch\n*** Add File: {call.subject}\n{added}\n*** End Patch\n"
            asked = {"type": "custom_tool_call", "call_id": call_id, "name": "apply_patch", "input": patch}
            return (
                asked,
                None,
                {"type": "custom_tool_call_output", "call_id": call_id, "output": self.counted(call.output)},
            )
        command = {"shell": "{}", "read": "cat {}", "mcp": "journalctl -g {}"}[call.kind].format(call.subject)
        asked = {
            "type": "function_call",
            "name": "exec_command",
            "arguments": json.dumps({"cmd": command}),
            "call_id": call_id,
        }
        shown = {
            "type": "CommandExecution",
            "id": call_id,
            "command": ["/bin/bash", "-c", command],
            "cwd": f"file://{quote(self.cwd)}",
            "parsed_cmd": [{"type": "unknown", "cmd": command}],
            "source": "unified_exec_startup",
            "status": "failed" if call.failed else "completed",
            "aggregated_output": call.output,
            "exit_code": int(call.failed),
            "duration": {"secs": 0, "nanos": self.rng.getrandbits(29)},
        }
        output = self.counted(f"Process exited with code {int(call.failed)}\nOutput:\n{call.output}")
        return asked, shown, {"type": "function_call_output", "call_id": call_id, "output": output}

    def step(self, step: Step) -> Iterator[Row]:
        if step.reasoning:
            item_id = self.token("rs")
            yield self.shown(type="Reasoning", id=item_id, summary_text=[step.reasoning], raw_content=[])
            summary = [{"type": "summary_text", "text": step.reasoning}]
            sealed = self.texts.opaque(600)
            yield self.item(type="reasoning", id=item_id, summary=summary, content=None, encrypted_content=sealed)
        if step.text:
            item_id = self.token("msg")
            yield self.shown(type="AgentMessage", id=item_id, content=[{"type": "Text", "text": step.text}])
            content = [{"type": "output_text", "text": step.text}]
            yield self.item(type="message", id=item_id, role="assistant", content=content)
        tools = [self.tool(call) for call in step.calls]
        yield from (self.item(**asked) for asked, _, _ in tools)
        yield from (self.shown(**shown) for _, shown, _ in tools if shown)
        yield from (self.item(**output) for _, _, output in tools)
        read, wrote = self.rng.getrandbits(17), self.rng.getrandbits(10)
        usage = {
            "input_tokens": read,
            "cached_input_tokens": read * 9 // 10,
            "output_tokens": wrote,
            "reasoning_output_tokens": wrote // 2,
            "total_tokens": read + wrote,
        }
        info = {"total_token_usage": usage, "last_token_usage": usage, "model_context_window": 258_400}
        yield self.row("event_msg", type="token_count", info=info, rate_limits=None)
        if not step.calls:
            yield self.row("event_msg", type="task_complete", turn_id=self.turn_id, last_agent_message=step.text)
