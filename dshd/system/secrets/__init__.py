"""Find and mask credentials: first by a vendor's shape, then by the words around them.

Copies of a conversation are compared by their masked words, and some were masked when only shapes were known. So
context is always judged on the text with its shapes masked: such a copy then ends up the same as its original.

The text may be JSON, nested to any depth. No match holds half of an escape or leaves the JSON unbalanced, and the
patterns read an escaped quote, tab or line end as they read the plain one.

Python's `re` is quick only while it looks for one fixed first character: ten such scans take less time than one scan
for any of ten words. So each scan starts at a rare character of its words, and looks behind for the rest.
A prefilter says which of the scans are worth running.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from dshd.errors import Facts
from dshd.system.secrets import context, shapes
from dshd.system.secrets.prefilter import Prefilter
from dshd.system.secrets.values import Span

_SHORTEST_TEXT = 6
_prefilter = Prefilter(shapes.WORDS | context.WORDS, common=("k", "p", "@"))


def expect_much_text() -> None:
    """For a process that ends with its job. The daemon would keep the prefilter's memory for weeks."""
    _prefilter.is_allowed = True


def find(text: str) -> Iterator[Span]:
    """(kind, start, end) of each credential, in order. A private key written as a list has one for each line."""
    return iter(_spans(text))


def mask(text: str) -> tuple[str, int]:
    """The text with each credential replaced by its kind, and how many there were. JSON text stays valid."""
    spans = _spans(text)
    if not spans:
        return text, 0
    return _replaced(text, spans), len(spans) - _further_lines(text, spans)


def masked_facts(facts: Facts) -> Facts:
    """The facts of an error or a message can quote what the user typed."""
    return {name: mask(value)[0] if isinstance(value, str) else value for name, value in facts.items()}


def _spans(text: str) -> list[Span]:
    """One credential can hide the next, so the search goes on until the masked text has nothing left to mask."""
    spans: list[Span] = []
    masked = text
    while len(masked) >= _SHORTEST_TEXT and (scans := _prefilter.scans_for(masked)):
        if not (found := shapes.find(masked, scans) or context.find(masked, scans)):
            break
        spans = _merged(spans, found)
        masked = _replaced(text, spans)
    return spans


def _merged(spans: list[Span], found: list[Span]) -> list[Span]:
    """`found` has positions in the text with `spans` masked. The result has those of the original."""
    marker_ends, shifts = [0], [0]
    for kind, start, end in spans:
        marker_ends.append(start - shifts[-1] + len(_marker(kind)))
        shifts.append(end - marker_ends[-1])

    def original(position: int) -> int:
        return position + shifts[bisect_right(marker_ends, position) - 1]

    every = spans + [(kind, original(start), original(end)) for kind, start, end in found]
    outermost: list[Span] = []
    for span in sorted(every, key=lambda span: span[1]):
        if not outermost or span[1] >= outermost[-1][2]:
            outermost.append(span)
    return outermost


def _further_lines(text: str, spans: list[Span]) -> int:
    """How many spans only continue a private key. Another key would have a header of its own."""
    return sum(
        kind == next_kind == "private-key" and "-----" not in text[end : next_start + 5]
        for (kind, _, end), (next_kind, next_start, _) in pairwise(spans)
    )


def _marker(kind: str) -> str:
    return f"[masked {kind}]"


def _replaced(text: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for kind, start, end in spans:
        pieces += (text[done:start], _marker(kind))
        done = end
    return "".join(pieces) + text[done:]
