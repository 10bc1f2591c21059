"""What was said in a conversation, reduced to what every copy of it has in common.

Prompts and answers survive every conversion, in order. So the trails of two copies tell, without any record of
their history, whether they are the same, one has grown, or both have.
"""

import hashlib
from collections.abc import Iterable, Iterator

from dshd.conversation import Entry, Prompt, Reply, Result
from dshd.system import secrets


class Trail:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.beats: list[bytes] = []  # One a prompt or answer.
        self.work = 0  # Since the last beat: replies that only call tools, and prompts that are only images.
        self.last_prompt = b""
        self.last_time = 0  # Of the last beat.
        self._asides: set[bytes] = set()  # Notes and summaries.
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Result):
            return
        if not isinstance(entry, Prompt | Reply):
            self._asides.add(_beat(entry))
        elif entry.text:
            self.beats.append(_beat(entry))
            self.work, self.last_time = 0, entry.time
            if isinstance(entry, Prompt):
                self.last_prompt = self.beats[-1]
        elif isinstance(entry, Prompt) or entry.calls:
            self.work += 1

    def following(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.add(entry)
            yield entry

    @property
    def length(self) -> tuple[int, int]:
        return len(self.beats), self.work

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.beats) + b"%d" % self.work).hexdigest()[:32]

    def holds(self, other: "Trail") -> bool:
        """Whether all of `other` is the beginning of this."""
        return other.length <= self.length and self.beats[: len(other.beats)] == other.beats

    def reaches(self, other: "Trail") -> bool:
        """Whether this has the last prompt of `other`: all that can be asked of another importer's lossy copy."""
        return self.beats.count(other.last_prompt) >= other.beats.count(other.last_prompt)

    def rest_of(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """What a longer copy of this conversation adds to it."""
        seen, stream = Trail(), iter(entries)
        for entry in stream:
            if isinstance(entry, Prompt | Reply):
                seen.add(entry)
                if seen.length > self.length:
                    yield entry
                    break
            elif not isinstance(entry, Result) and seen.length >= self.length and _beat(entry) not in self._asides:
                yield entry
        yield from stream


def _beat(entry: Entry) -> bytes:
    """One copy has its keys masked and the other has not."""
    text = secrets.mask(entry.text.strip())[0]
    return hashlib.sha256(f"{type(entry).__name__} {text}".encode()).digest()[:8]
