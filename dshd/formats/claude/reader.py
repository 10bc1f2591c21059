"""The second pass: the live records as entries."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice

from msgspec.structs import replace

from dshd.conversation import (
    Call,
    Compaction,
    Conversation,
    Entry,
    Head,
    Image,
    Losses,
    Note,
    Prompt,
    Reply,
    Result,
    WorkFacts,
    title_from,
)
from dshd.errors import DshdError
from dshd.formats import fields, lenient, shell, wrappers
from dshd.formats.additions import is_handoff
from dshd.formats.claude.records import (
    RETIRED_NOTE,
    Attachment,
    Block,
    Message,
    Node,
    ReadResult,
    Source,
    saved_output,
    side_folder,
)
from dshd.formats.claude.tree import Tree
from dshd.formats.claude.work import note_work
from dshd.formats.store import Found, walk
from dshd.system import jsonio

BUFFER_BYTES = 1 << 16
PEEK_BYTES = 1 << 17
_COMMAND_NAME = re.compile(r"<command-name>(.*?)</command-name>")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
# Local commands that also send their arguments to the model, unless those are one of their own options.
_REQUEST_COMMANDS = ("/goal", "/plan")
_COMMAND_OPTIONS = ("", "clear", "stop", "off", "reset", "none", "cancel", "open")
_SKILL_START = "Base directory for this skill: "


def index(found: Found, losses: Losses) -> Tree:
    with open(found.path, "rb", BUFFER_BYTES) as file:
        tree = Tree(found.id, jsonio.lines(file, found.size), losses)
    if not tree.is_understood:
        raise DshdError("not-a-conversation", path=found.path)
    return tree


def read(found: Found) -> Conversation:
    losses = Losses()
    tree = index(found, losses)
    for file in walk(side_folder(found.path) / "subagents", 0):
        if file.name.endswith(".jsonl"):
            losses["subagent-transcript"] += 1
    reader = _Reader(found.path, losses)
    entries = reader.entries(tree.live(), tree.offsets, tree.sizes, tree.groups)
    return Conversation(tree.head, entries, losses, reader.work)


def peek(found: Found) -> Head | None:
    """The head from the two ends of a file, where the client keeps its titles. None if they do not tell."""
    # Without the two lines that the cuts go through: trying to mend those would take a fifth of the time.
    start = [each for each in jsonio.lines_between(found.path, 0, PEEK_BYTES) if each[1].endswith(b"\n")]
    end = islice(jsonio.lines_between(found.path, found.size - PEEK_BYTES, found.size), 1, None)
    tree = Tree(found.id, start, Losses())
    first_folder, first_updated, is_dated = copy(tree.folder), tree.updated, bool(tree.head.created)
    first_prompt = "" if tree.head.title else _first_prompt(found.path, tree)
    tree.extend(end)
    head = tree.head
    has_moved = tree.folder.path != first_folder.path or not first_folder.includes(tree.folder.shell)
    if has_moved or tree.updated == first_updated or (tree.summaries and not head.title):
        return None
    title = head.title or title_from(first_prompt)
    return replace(head, title=title) if title and is_dated else None


def added(found: Found, size: int) -> Iterator[Entry] | None:
    """The same stretch of the file, with and without its new lines, shows whether they only lengthen the branch."""
    start, retired = max(size - PEEK_BYTES, 0), f'"subtype":"{RETIRED_NOTE}"'.encode()

    def tree(end: int) -> Tree:
        """A hand-off is no turn, so it does not matter here that one has been replaced."""
        lines = jsonio.lines_between(found.path, start, end)
        return Tree(found.id, (each for each in lines if retired not in each[1]), Losses())

    before, after = tree(size), tree(found.size)
    old, live = before.live(), after.live()
    # A node whose parent lies before the stretch is a rewind, though the tree bridges the gap.
    if not old or live[: len(old)] != old or max(after.bridged, default=0) >= len(before.numbers):
        return None
    if after.offsets[: len(before.offsets)] != before.offsets or not (before.knows_choice and after.knows_choice):
        return None  # A record was replaced, or the client was told to resume from before the stretch.
    return _Reader(found.path, Losses()).entries(live[len(old) :], after.offsets, after.sizes, after.groups)


def handoffs(found: Found, tree: Tree) -> Iterator[tuple[str, str | None]]:
    """The uuid and the parent of each hand-off note in the model's context."""
    uuids = list(tree.numbers)
    for node in tree.tagged_in_context():
        entries = _Reader(found.path, Losses()).entries(array("i", [node]), tree.offsets, tree.sizes, tree.groups)
        if any(map(is_handoff, entries)):
            yield uuids[node], uuids[tree.parents[node]] if tree.parents[node] >= 0 else None


def _first_prompt(path: str, tree: Tree) -> str:
    entries = _Reader(path, Losses()).entries(tree.live(), tree.offsets, tree.sizes, tree.groups)
    with suppress(DshdError):  # Later lines may still make a conversation of it.
        return next((entry.text for entry in entries if isinstance(entry, Prompt)), "")
    return ""


class _Reader:
    def __init__(self, path: str, losses: Losses) -> None:
        self.path, self.losses, self.work = path, losses, WorkFacts()
        self.expects_expansion = False  # A skill or custom command was typed; its text comes next, as injected.
        self.command: Note | None = None  # A `<bash-input>`, whose output is in the next record.

    def entries(
        self, live: "array[int]", offsets: "array[int]", sizes: "array[int]", groups: "array[int]"
    ) -> Iterator[Entry]:
        reply: Reply | None = None
        group = -1
        repairs = Losses()
        is_understood = False
        said: list[Entry] = []  # Held back, since an image that a prompt names by `@` is in a later record.
        with open(self.path, "rb", BUFFER_BYTES) as file:
            for number in live:
                file.seek(offsets[number])
                if (node := lenient.record(file.read(sizes[number]), Node, repairs)) is None:
                    continue
                note_work(self.work, node)
                is_understood = is_understood or bool(node.message or node.attachment)
                if said and not (node.attachment or (node.is_meta and not node.dshd)):
                    yield from said
                    said = []
                if reply and (node.type != "assistant" or groups[number] != group):
                    yield reply
                    reply = None
                if self.command:
                    output = _shell_output(node)
                    yield shell.from_claude(self.command.text + output, self.command.time)
                    self.command = None
                    if output:
                        continue
                if node.attachment:
                    said += list(self._attachment(node.attachment, fields.parse_time(node.timestamp), said))
                elif not node.message:
                    self.losses["unknown-record"] += 1
                elif node.type == "user":
                    said += self._user(node, node.message)
                elif node.message.model == "<synthetic>" and not node.dshd:
                    self.losses["failed-reply" if node.is_api_error_message else "injected-context"] += 1
                else:
                    reply, group = reply or Reply(time=fields.parse_time(node.timestamp)), groups[number]
                    self._extend(reply, node, node.message)
        yield from said
        if reply:
            yield reply
        if self.command:
            yield shell.from_claude(self.command.text, self.command.time)
        if live and not is_understood:
            raise DshdError("not-a-conversation", path=self.path)
        # Both passes meet a broken character, but the first only in the fields that it reads.
        repairs["broken-character"] -= self.losses["broken-character"]
        self.losses.update(+repairs)

    def _extend(self, reply: Reply, node: Node, message: Message) -> None:
        """A reply comes one block to a line, and each line repeats its usage."""
        for block in _blocks(message.content):
            if block.type == "text":
                reply.text = fields.joined(reply.text, block.text)
            elif block.type == "tool_use":
                reply.calls += (Call(block.id, block.name, str(block.input, "utf-8", "replace")),)
            elif block.type == "thinking" and (block.thinking or node.dshd):
                reply.reasoning = fields.joined(reply.reasoning, block.thinking)
            else:
                self.losses["encrypted-reasoning" if block.type.endswith("thinking") else "unknown-block"] += 1
        reply.model = message.model or ""
        if used := message.usage:
            cached = used.cache_read_input_tokens, used.cache_creation_input_tokens
            reply.usage = fields.usage_of(used.input_tokens, used.output_tokens, *cached)
        if extra := node.dshd:
            reply.provider, reply.usage = extra.provider, extra.usage or reply.usage
            reply.model = reply.model if extra.model is None else extra.model
            reply.reasoning = extra.reasoning or reply.reasoning
            for call, name in zip(reply.calls, extra.tools, strict=False):
                call.name = name
        elif reply.model.startswith("claude"):
            reply.provider = "anthropic"

    def _user(self, node: Node, message: Message) -> Iterator[Entry]:
        time = fields.parse_time(node.timestamp)
        said = []
        for block in _blocks(message.content):
            if block.type == "tool_result":
                texts, images = self._parts(_blocks(block.content))
                text = "\n".join(texts)
                if text.startswith("<persisted-output>") and not node.dshd:
                    text = self._full_output(text)
                yield Result(block.tool_use_id, text, images, bool(block.is_error), time)
            else:
                said.append(block)
        if not said:
            return
        texts, images = self._parts(said)
        if node.is_compact_summary:
            yield Compaction("\n\n".join(texts), time)
        elif node.dshd:
            yield Note("".join(texts), time) if node.is_meta else Prompt("".join(texts), images, time)
        elif texts and texts[-1].startswith("<bash-input>") and "</bash-input>" in texts[-1]:
            self.command = Note(texts[-1], time)
        elif entries := self._classify(node, texts, images, time):
            yield from entries
        else:
            self.losses["injected-context"] += 1

    def _classify(self, node: Node, texts: list[str], images: tuple[Image, ...], time: int) -> Sequence[Entry]:
        """Many `user` records are not the user's."""
        is_expansion, self.expects_expansion = self.expects_expansion, False
        sender = node.origin.kind if node.origin else ""
        is_typed = sender == "human" and len(texts) == 1
        if not is_typed:
            texts = [text for text in texts if not _is_context(text)]
        text = "\n\n".join(texts)
        if not (text or images):
            return []
        if sender not in ("", "human"):
            return [Note(text, time)]
        if text.startswith(("<command-name>", "<command-message>")):
            return [] if node.is_meta or node.source_tool_use_id else self._slash_command(text, images, time)
        if node.is_meta:
            is_skill = is_expansion or node.source_tool_use_id or text.startswith(_SKILL_START)
            return [Note(text, time)] if text and (is_skill or wrappers.split(text).told) else []
        if text.startswith(shell.CLAUDE_OUTPUT_TAGS):
            return [shell.from_claude(text, time)]
        return wrappers.entries_in(Prompt(text, images, time), Losses(), is_typed=is_typed)

    def _slash_command(self, text: str, images: tuple[Image, ...], time: int) -> list[Entry]:
        """A skill or a custom command begins with its message, and a local command with its name."""
        name = match[1] if (match := _COMMAND_NAME.search(text)) else ""
        arguments = match[1].strip() if (match := _COMMAND_ARGUMENTS.search(text)) else ""
        if name and text.startswith("<command-message>"):
            self.expects_expansion = True
            return [Prompt(f"{name} {arguments}".strip(), images, time)]
        if name in _REQUEST_COMMANDS and arguments.lower() not in _COMMAND_OPTIONS:
            return [Prompt(arguments, images, time)]
        return []

    def _attachment(self, attachment: Attachment, time: int, said: list[Entry]) -> Iterator[Entry]:
        """An image joins the last prompt of `said`."""
        file = attachment.content.file if isinstance(attachment.content, ReadResult) else None
        prompt = next((entry for entry in reversed(said) if isinstance(entry, Prompt)), None)
        if attachment.type == "queued_command":  # What arrived while a tool ran is in no `user` record.
            texts, images = self._parts(_blocks(attachment.prompt))
            sender = attachment.origin.kind if attachment.origin else ""
            if attachment.command_mode == "prompt" and sender in ("", "human"):
                prompt = Prompt("\n\n".join(texts), images, time)
                yield from wrappers.entries_in(prompt, self.losses, is_typed=bool(sender))
            else:
                yield Note("\n\n".join(texts), time)
        elif attachment.type == "invoked_skills":  # The client repeats them after a summary.
            for skill in attachment.skills:
                yield Note(f"The skill {skill.name} is loaded:\n{skill.content}", time)
        elif (content := _text_of(attachment)) is not None:
            part = "Selected lines" if attachment.type == "selected_lines_in_ide" else "Contents"
            yield Note(f"{part} of {attachment.filename or attachment.path}:\n{content}", time)
        elif prompt and file and file.type.startswith("image/"):
            prompt.images += fields.image_from_base64(file.base64, file.type, self.losses)
        else:
            self.losses["attached-file"] += 1

    def _parts(self, blocks: list[Block]) -> tuple[list[str], tuple[Image, ...]]:
        texts: list[str] = []
        images: tuple[Image, ...] = ()
        for block in blocks:
            if block.type == "text":
                texts.append(block.text)
            elif block.type == "tool_reference":
                texts.append(f"[The tool {block.tool_name} is loaded.]")
            elif block.type == "document":
                self.losses["attached-file"] += 1
            elif block.type != "image":
                self.losses["unknown-block"] += 1
            elif isinstance(block.source, Source) and block.source.data:
                images += fields.image_from_base64(block.source.data, block.source.media_type, self.losses)
            else:
                self.losses["unreadable-image"] += 1
        return texts, images

    def _full_output(self, preview: str) -> str:
        if saved := saved_output(preview, self.path):
            return saved[1].read_bytes().decode(errors="replace")
        self.losses["missing-output"] += 1
        return preview


def _is_context(block: str) -> bool:
    parts = wrappers.split(block)
    return bool(parts.context) and not (parts.words or parts.told)


def _text_of(attachment: Attachment) -> str | None:
    if isinstance(attachment.content, ReadResult):
        return attachment.content.file.content if attachment.content.file else None
    return attachment.content


def _shell_output(node: Node) -> str:
    """The record's text if it is the output of a `!` command, else ""."""
    if node.type != "user" or node.dshd or not node.message:
        return ""
    text = "".join(block.text for block in _blocks(node.message.content))
    return text if text.startswith(shell.CLAUDE_OUTPUT_TAGS) else ""


def _blocks(content: str | list[Block] | Block | None) -> list[Block]:
    if isinstance(content, list):
        return content
    if isinstance(content, str):
        return [Block("text", content)]
    return [content] if content else []
