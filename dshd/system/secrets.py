"""Recognise keys by shapes that ordinary text and code do not have."""

import re
from collections.abc import Iterator

from ahocorasick_rs import AhoCorasick, MatchKind

_TOKEN = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"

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
    # The body may be cut short, carry line numbers, or sit in a JSON string. It never runs past a quote.
    "private-key": (
        ["-----BEGIN "],
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"""(?:(?:(?!-----)[^"']){0,160}?[A-Za-z0-9+/]{40,}+={0,2}+)++"""
        r"""(?:(?:(?!-----)[^"']){0,160}-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)?""",
    ),
}
_BY_PREFIX = [(prefix, kind, re.compile(key)) for kind, (prefixes, key) in _SHAPES.items() for prefix in prefixes]
# One regular expression over all text would cost more than the rest of a conversion.
_PREFIXES = AhoCorasick([prefix for prefix, _, _ in _BY_PREFIX], matchkind=MatchKind.LeftmostFirst)
_MIN_DISTINCT_CHARACTERS = 10  # Fewer is a placeholder, such as sk-xxxxxxxx.


def find(text: str) -> Iterator[tuple[str, int, int]]:
    """(kind, start, end) of each key."""
    done = 0
    for index, start, _ in _PREFIXES.find_matches_as_indexes(text):
        _, kind, shape = _BY_PREFIX[index]
        if start < done or _inside_word(text, start) or not (match := shape.match(text, start)):
            continue
        if len(set(match[0])) >= _MIN_DISTINCT_CHARACTERS:
            done = match.end()
            yield kind, match.start(match.lastgroup or 0), done


def _inside_word(text: str, start: int) -> bool:
    """In JSON text, the n of an escaped line break is no letter."""
    before = text[start - 1 : start]
    return before.isascii() and before.isalnum() and text[start - 2 : start - 1] != "\\" and text[start] != "-"


def mask(text: str) -> tuple[str, int]:
    """The text with each key replaced by its kind, and how many there were. JSON text stays valid."""
    pieces: list[str] = []
    done = 0
    for kind, start, end in find(text):
        pieces += (text[done:start], f"[masked {kind}]")
        done = end
    return ("".join(pieces) + text[done:], len(pieces) // 2) if pieces else (text, 0)
