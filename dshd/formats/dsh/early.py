"""Shapes that only the first releases wrote, brought to those of the later v0 and v1 logs."""

from dshd.formats.dsh.events import Json


class EarlyShapes:
    def __init__(self, session: str) -> None:
        self._session = session
        self._compaction: str | None = None
        self._retries: dict[str, str] = {}
        self._results: dict[int, str] = {}

    def mend(self, row: Json) -> None:
        """Changes `row` in place. The ids made here are the ones that the engine's own upgrade makes."""
        if row["type"].startswith("compact/"):
            row["type"] = row["type"].replace("compact/", "compaction/")
        elif row["type"] == "steering/message":
            del row["data"]["turn"]
            row.update(type="user/message", data=row["data"].get("message", row["data"]))
        data, place = row["data"], f"{self._session}:{row['seq']}"
        message_id = f"legacy-message:{place}"
        match row["type"]:
            case "turn/start":
                data.pop("trigger", None)
            case "turn/end":
                data["reason"] = _reason(data["reason"])
            case "request/header":
                data["header"].pop("messagePrefix", None)
            case "llm/retry":
                chain = repr([data.get(key) for key in ("turn", "step", "provider", "policyKey")])
                self._retries[chain] = data.setdefault("retryId", self._retries.get(chain, f"legacy-retry:{place}"))
            case "compaction/start":
                self._compaction = data.setdefault("compactionId", f"legacy-compaction:{place}")
            case "compaction/summary" | "compaction/end":
                data.setdefault("compactionId", self._compaction)
            case "user/message":
                data.setdefault("id", message_id)
                data.setdefault("role", "user")
                if data["source"].get("plugin") == "compact" and self._compaction:
                    data["source"].setdefault("compactionId", self._compaction)
            case "assistant/message" if "message" not in data:
                source, content = {**data.pop("provenance"), "kind": "model"}, data.pop("content")
                data["message"] = {"id": message_id, "role": "assistant", "content": content, "source": source}
            case "tool/result" if "message" not in data:
                if isinstance(operation := row.get("surfaceOp"), dict):
                    message_id = self._results[operation["start"]]  # A pruned copy keeps its original's id.
                self._results[row["seq"]] = message_id
                call, content, is_error = data.pop("callId"), data.pop("content"), data.pop("isError")
                block = {"type": "tool-result", "toolCallId": call, "content": content, "isError": is_error}
                source = {"kind": "tool", "callId": call}
                data["message"] = {"id": message_id, "role": "user", "content": [block], "source": source}


def _reason(reason: Json) -> Json:
    match reason["kind"]:
        case "aborted" if "reason" not in reason:
            return {"kind": "aborted", "reason": {"kind": "legacy"}}
        case "disposed":
            return {"kind": "aborted", "reason": {"kind": "disposed"}}
        case "error" if "error" not in reason:
            error = reason.get("failure") or {"message": reason["message"], "code": reason.get("code", "UNKNOWN")}
            return {"kind": "error", "error": error}
    return reason
