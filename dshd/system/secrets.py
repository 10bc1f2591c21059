"""Recognise keys by shapes that ordinary text and code do not have."""

import re
import threading
from collections.abc import Iterator

import hyperscan

_TOKEN = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
# Between the lines of a private key: line numbers, escapes, headers, or the seam of two string literals in code.
# It passes no other quote, so that a match stays inside one JSON string.
_GAP = r"""(?:(?!-----)[^"']|["'][\s\\rnt+\d→]{1,80}+["']){0,160}"""

# kind: (the prefixes that start such a key, the whole key)
_SHAPES = {
    "api-key": (["sk-"], rf"sk-(?:(?:ant|proj|svcacct|admin|or-v1|kimi)-{_TOKEN}{{24,}}|{_ALNUM}{{32,}})"),
    "github-token": (["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], rf"gh[pousr]_{_ALNUM}{{36,}}"),
    "github-pat": (["github_pat_"], r"github_pat_[A-Za-z0-9_]{50,}"),
    "gitlab-token": (["glpat-"], rf"glpat-{_TOKEN}{{20,}}"),
    "aws-key": (["AKIA", "ASIA"], rf"A[KS]IA[A-Z0-9]{{16}}(?!{_ALNUM})"),
    "aws-secret": (
        ["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"],
        r"""(?i:aws_secret_access_key)[\\"']*\s*[=:]\s*[\\"']*(?P<value>[A-Za-z0-9/+]{40})(?![A-Za-z0-9/+])""",
    ),
    "aliyun-key": (["LTAI"], rf"LTAI{_ALNUM}{{12,20}}(?!{_ALNUM})"),
    "tencent-key": (["AKID"], rf"AKID{_ALNUM}{{32}}(?!{_ALNUM})"),
    "google-key": (["AIza"], rf"AIza{_TOKEN}{{35}}(?!{_TOKEN})"),
    "slack-token": (["xoxb-", "xoxp-", "xoxa-"], r"xox[bpa]-[0-9]{8,}-[A-Za-z0-9-]{16,}"),
    "stripe-key": (["sk_live_", "rk_live_"], rf"[sr]k_live_{_ALNUM}{{20,}}"),
    "npm-token": (["npm_"], rf"npm_{_ALNUM}{{36}}(?!{_ALNUM})"),
    "pypi-token": (["pypi-AgE"], rf"pypi-AgE{_TOKEN}{{50,}}"),
    "huggingface-token": (["hf_"], rf"hf_{_ALNUM}{{34}}(?!{_ALNUM})"),
    # The end may be cut off.
    "private-key": (
        ["-----BEGIN "],
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        rf"(?:{_GAP}?[A-Za-z0-9+/]{{40,}}+={{0,2}}+)++"
        rf"(?:{_GAP}-----END [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----)?",
    ),
}
_BY_PREFIX = [(prefix, kind, re.compile(key)) for kind, (prefixes, key) in _SHAPES.items() for prefix in prefixes]
_SHORTEST_KEY = 16
_MIN_DISTINCT_CHARACTERS = 8  # Fewer is a placeholder, such as sk-00000000.
_PLACEHOLDER = re.compile(r"x{12}|X{12}|[-_](?:your|YOUR)[-_]")
# These end in a letter or digit, but are no part of a word: an escape in JSON or a URL, and a terminal's colour.
_ESCAPE = re.compile(r"(?:\\[a-z]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[[0-9;]*[mK])\Z")


class _Scanner(threading.local):
    """Python's own regular expressions, run over all text, would cost more than the rest of a conversion."""

    def __init__(self) -> None:
        self.prefixes = hyperscan.Database()
        words = [prefix.encode() for prefix, _, _ in _BY_PREFIX]
        self.prefixes.compile(words, ids=list(range(len(words))), literal=True)


_scanner = _Scanner()


def find(text: str) -> Iterator[tuple[str, int, int]]:
    """(kind, start, end) of each key."""
    return _keys(text, _prefixes_in(text))


def _keys(text: str, prefixes: list[tuple[int, int]]) -> Iterator[tuple[str, int, int]]:
    done = 0
    for start, index in prefixes:
        _, kind, shape = _BY_PREFIX[index]
        if start < done or _inside_word(text, start) or not (match := shape.match(text, start)):
            continue
        done, part = match.end(), match.lastgroup or 0
        if kind == "private-key" or not _is_placeholder(match[part]):
            yield kind, match.start(part), done


def _prefixes_in(text: str) -> list[tuple[int, int]]:
    """(position, index in _BY_PREFIX), in the text's order."""
    hits: list[tuple[int, int]] = []
    data = text.encode(errors="replace")
    _scanner.prefixes.scan(data, lambda index, _, end, *__: hits.append((end - len(_BY_PREFIX[index][0]), index)))
    return _in_characters(data, sorted(hits)) if hits else hits


def _in_characters(data: bytes, hits: list[tuple[int, int]]) -> list[tuple[int, int]]:
    offset = position = 0
    for number, (start, index) in enumerate(hits):
        offset, position = start, position + len(data[offset:start].decode())
        hits[number] = position, index
    return hits


def _is_placeholder(key: str) -> bool:
    return len(set(key)) < _MIN_DISTINCT_CHARACTERS or bool(_PLACEHOLDER.search(key))


def _inside_word(text: str, start: int) -> bool:
    before = text[start - 1 : start]
    return (
        before.isascii()
        and before.isalnum()
        and text[start] != "-"
        and not _ESCAPE.search(text, max(start - 16, 0), start)
    )


def mask(text: str) -> tuple[str, int]:
    """The text with each key replaced by its kind, and how many there were. JSON text stays valid."""
    if len(text) < _SHORTEST_KEY or not (prefixes := _prefixes_in(text)):
        return text, 0
    pieces: list[str] = []
    done = 0
    for kind, start, end in _keys(text, prefixes):
        pieces += (text[done:start], f"[masked {kind}]")
        done = end
    return ("".join(pieces) + text[done:], len(pieces) // 2) if pieces else (text, 0)
