"""Keys with a shape that ordinary text and code do not have."""

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from dshd.system.secrets.values import Span, is_key_line, is_placeholder_key, is_random

_TOKEN = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Between the lines of a private key: line numbers, escapes, headers, or the seam of two string literals in code.
# It passes no other quote, so that a match stays inside one JSON string.
_GAP = r"""(?:(?!-----)[^"']|["'](?!\\++["'])[\s\\rnt+\d→]{1,80}+["']){0,160}"""
_KEY_LINE = "[A-Za-z0-9+/]{40,}+"


class Shape(NamedTuple):
    kind: str
    prefixes: str  # Separated by spaces. Each holds one of _ANCHORS.
    pattern: str  # The whole key. Where it has a group, only that is the secret.


SHAPES = [
    # Alibaba's Model Studio (ws, sp) and MiniMax (api, cp). Some have dots inside.
    Shape("api-key", "sk-", r"sk-(?:ws|sp|api|cp)-(?P<random>[A-Za-z0-9_.-]{24,500}(?<!\.))"),
    Shape("api-key", "sk-", rf"sk-(?:(?:ant|proj|svcacct|admin|or-v1|kimi|None)-{_TOKEN}{{24,}}|{_ALNUM}{{32,}})"),
    Shape("api-key", "sk-", rf"sk-(?={_TOKEN}{{0,60}}?{_ALNUM}{{16}})(?P<random>{_TOKEN}{{20,400}}+)"),
    Shape("api-key", "gsk_ xai- pplx- nvapi- tvly-", rf"[a-z]+[-_](?P<random>{_TOKEN}{{32,400}}+)"),
    Shape("mimo-key", "tp-", rf"tp-(?P<random>{_ALNUM}{{32,400}}+)"),
    Shape("volcengine-key", "ark-", rf"ark-{_UUID}(?:-{_ALNUM}{{4,8}})?(?!{_TOKEN})"),
    Shape("baidu-key", "bce-v3/", rf"bce-v3/ALTAK{_TOKEN}{{16,40}}\\*/{_ALNUM}{{32,}}"),
    Shape("modelscope-token", "ms-", rf"ms-{_UUID}(?!{_TOKEN})"),
    Shape("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", rf"gh[pousr]_{_ALNUM}{{36,}}"),
    Shape("github-pat", "github_pat_", r"github_pat_[A-Za-z0-9_]{50,}"),
    Shape("gitlab-token", "glpat- glrt- gldt- glptt- glcbt- gloas- glagent- glsoat-", rf"gl[a-z]+-{_TOKEN}{{20,}}"),
    Shape("aws-key", "AKIA ASIA", rf"A[KS]IA[A-Z0-9]{{16}}(?!{_ALNUM})"),
    Shape(
        "aws-secret",
        "aws_secret_access_key AWS_SECRET_ACCESS_KEY",
        r"""(?i:aws_secret_access_key)[\\"']*\s*[=:]\s*[\\"']*(?P<value>[A-Za-z0-9/+]{40})(?![A-Za-z0-9/+])""",
    ),
    Shape("aliyun-key", "LTAI", rf"LTAI{_ALNUM}{{12,21}}(?!{_ALNUM})"),
    Shape("tencent-key", "AKID", rf"AKID{_ALNUM}{{32}}(?!{_ALNUM})"),
    Shape("google-key", "AIza", rf"AIza{_TOKEN}{{35}}(?!{_TOKEN})"),
    Shape("google-key", "GOCSPX-", rf"GOCSPX-{_TOKEN}{{28}}(?!{_TOKEN})"),
    Shape("slack-token", "xoxb- xoxp- xoxa-", r"xox[bpa]-[0-9]{8,}-[A-Za-z0-9-]{16,}"),
    Shape("slack-token", "xapp-", r"xapp-[0-9]-[A-Za-z0-9-]{32,}"),
    Shape("slack-token", "xoxe-", r"xoxe-[0-9][A-Za-z0-9-]{32,}"),
    Shape("age-key", "AGE-SECRET-KEY-1", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
    Shape("stripe-key", "sk_live_ rk_live_", rf"[sr]k_live_{_ALNUM}{{20,}}"),
    Shape("stripe-key", "whsec_", rf"whsec_{_ALNUM}{{32,}}"),
    Shape("npm-token", "npm_", rf"npm_{_ALNUM}{{36}}(?!{_ALNUM})"),
    Shape("pypi-token", "pypi-AgE", rf"pypi-AgE{_TOKEN}{{50,}}"),
    Shape("huggingface-token", "hf_", rf"hf_{_ALNUM}{{34}}(?!{_ALNUM})"),
    # The end may be cut off.
    Shape(
        "private-key",
        "-----BEGIN",
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        rf"(?:{_GAP}?{_KEY_LINE}={{0,2}}+)++"
        rf"(?:{_GAP}-----END [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----)?",
    ),
]
# These two have no prefix but a dot in the middle: what stands before it, and the whole key.
_JWT = Shape("jwt", "", rf"eyJ{_TOKEN}{{8,}}+\.eyJ{_TOKEN}{{8,}}+\.{_TOKEN}{{20,}}")
_ZHIPU = Shape("zhipu-key", "", rf"[0-9a-f]{{32}}\.(?P<random>{_ALNUM}{{16}})(?!{_ALNUM})")
_LONGEST_JWT_HEADER = 1000

# The characters that the scans look for, the rarest first.
_ANCHORS = "I_-"
# These end in a letter or digit, but are no part of a word: an escape in JSON or a URL, and a terminal's colour.
_ESCAPE = r"(?:\\[a-z]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[[0-9;]*[mK])\Z"


_BY_PREFIX = {
    prefix: [shape for shape in SHAPES if prefix in shape.prefixes.split()]
    for each in SHAPES
    for prefix in each.prefixes.split()
}
_PREFIXES = {
    anchor: [prefix for prefix in _BY_PREFIX if next(each for each in _ANCHORS if each in prefix) == anchor]
    for anchor in _ANCHORS
}
_JWT_HEADER = re.compile(rf"eyJ{_TOKEN}++\Z")
_AFTER_JWT_DOT, _UP_TO_ZHIPU_DOT = "eyJ", r"[0-9a-f]{32}\."
_DOT_SCAN = re.compile(rf"\.(?:{_AFTER_JWT_DOT}|(?<={_UP_TO_ZHIPU_DOT}))", re.ASCII)
# For the prefilter.
WORDS = {anchor: "|".join(prefixes) for anchor, prefixes in _PREFIXES.items()}
WORDS["."] = rf"\.{_AFTER_JWT_DOT}|{_UP_TO_ZHIPU_DOT}"


@cache
def _scan_for(anchor: str) -> re.Pattern[str]:
    """With one empty group for each prefix."""
    halves = [prefix.partition(anchor)[::2] for prefix in _PREFIXES[anchor]]
    # Two quick tests spare most hits the list of prefixes: the character before the anchor, and a long word after it.
    last_letters = "".join(before[-1] for before, _ in halves)
    quick = rf"(?<=[{last_letters}]{anchor})(?=[\w/\\ .-]{{12}})"
    choices = "|".join(f"(?<={before}{anchor})(?={after})()" for before, after in halves)
    return re.compile(f"{anchor}{quick}(?:{choices})", re.ASCII)


def find(text: str, scans: Collection[str]) -> list[Span]:
    """Of the scans in `WORDS`, only those named are run."""
    spans: list[Span] = []
    done = 0
    for start, shape in _candidates(text, scans):
        if start < done or _inside_word(text, start) or not (match := re.compile(shape.pattern).match(text, start)):
            continue
        if match.lastgroup == "random" and not is_random(match["random"]):
            continue
        done = match.end()
        part = "value" if match.lastgroup == "value" else 0
        if _is_real(shape, match[part]):
            spans.append((shape.kind, match.start(part), done))
    return spans


def _candidates(text: str, scans: Collection[str]) -> list[tuple[int, Shape]]:
    """Where a key may start, in the text's order."""
    found: list[tuple[int, Shape]] = []
    for anchor, prefixes in _PREFIXES.items():
        position = 0
        while anchor in scans and (hit := _scan_for(anchor).search(text, position)):
            position, prefix = hit.end(), prefixes[(hit.lastindex or 0) - 1]
            found += [(hit.start() - prefix.index(anchor), shape) for shape in _BY_PREFIX[prefix]]
    position = 0
    while "." in scans and (hit := _DOT_SCAN.search(text, position)):
        position = hit.end()
        if hit[0] == ".":
            found.append((hit.start() - 32, _ZHIPU))
        elif header := _JWT_HEADER.search(text, max(hit.start() - _LONGEST_JWT_HEADER, 0), hit.start()):
            found.append((header.start(), _JWT))
    if len(found) > 1:
        found.sort(key=lambda candidate: candidate[0])
    return found


def _is_real(shape: Shape, key: str) -> bool:
    if shape.kind == "private-key":
        return any(map(is_key_line, re.findall(_KEY_LINE, key)))
    return not is_placeholder_key(key)


def _inside_word(text: str, start: int) -> bool:
    before = text[start - 1 : start]
    return (
        before.isascii()
        and before.isalnum()
        and text[start] != "-"
        and not re.search(_ESCAPE, text[max(start - 16, 0) : start])
    )
