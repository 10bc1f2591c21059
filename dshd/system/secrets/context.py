"""Credentials that only their surroundings give away: a name, a URL, a header, a command or a PEM header."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache

from dshd.system.secrets import named
from dshd.system.secrets.extent import CHARACTER, IN_LOGIN, QUOTE, bare_end, quoted_end
from dshd.system.secrets.values import Span, is_filled_in_later, is_key_line, is_literal, is_mixed, is_random, unescaped

_LONGEST_COMMAND = 200
_SHORTEST_ARGUMENT = 3
_LONGEST_SEPARATOR = 40
_OPENING = rf"(?P<quote>{QUOTE}(?![,:}}\] ]))?+"
_HEAD = rf"(?P<head>(?:(?![`;|)]){CHARACTER}){{0,200}}+)"
_USER = r"[\w.@-]{0,100}:"


def _in_url(text: str, start: int, end: int) -> Iterator[Span]:
    """scheme://user:password@host, or a token in the user's place. The host follows the last @."""
    part = rf"(?:(?![/?]){IN_LOGIN})"
    login = re.compile(rf"(?:(?:(?![:@]){part}){{0,100}}+(?P<colon>:))?(?P<value>{part}{{3,400}})@[\w\[${{]")
    if (match := login.match(text, end)) and (is_literal if match["colon"] else is_random)(unescaped(match["value"])):
        yield "password", *match.span("value")


def _in_data_source(text: str, start: int, end: int) -> Iterator[Span]:
    """user:password@tcp(host), as Go's MySQL driver takes it."""
    if (match := re.compile(rf"({IN_LOGIN}{{3,200}})@tcp\(").match(text, end)) and is_literal(unescaped(match[1])):
        yield "password", *match.span(1)


def _after_scheme(text: str, start: int, end: int) -> Iterator[Span]:
    """Bearer TOKEN and Basic LOGIN."""
    if not (match := re.compile(r"(?:[\w.~+/|:-]|\\+/){8,}+=*", re.ASCII).match(text, end)):
        return
    value = match[0].rstrip(".:")
    in_header = "authorization" in text[max(start - 30, 0) : start].lower()
    looks_encoded = re.search(r"\d|=$|[a-z][A-Z].*[a-z][A-Z]", value) and is_literal(value)
    if is_random(value) or (in_header and looks_encoded):
        yield "token", end, end + len(value)


def _option_of(programs: str, skipped: str = "", prefix: str = "") -> "Finder":
    """An option that takes a password in these programs, and something else in others. `prefix` is in its quotes."""

    def finder(text: str, start: int, end: int) -> Iterator[Span]:
        command = text[max(start - _LONGEST_COMMAND, 0) : start]
        if not re.search(rf"(?:{programs})(?:(?!\\n)[^\n|;&]|\\\r?\n|\\{{3,}}n)*\Z", command):
            return
        if match := re.compile(skipped + _OPENING + prefix + _HEAD).match(text, end):
            yield from _argument(text, match)

    return finder


def _argument(text: str, match: re.Match[str]) -> Iterator[Span]:
    start, head = match.start("head"), unescaped(match["head"])
    if match["quote"]:
        value = text[start : quoted_end(text, match.start("quote"), match["quote"], match.end())]
    else:
        value = re.split(r"(?<!\\)[;|)]", text[start : bare_end(text, start, match.end())])[0]
    plain = unescaped(value)
    is_whole = not is_filled_in_later(head) and (match["quote"] or plain.isascii() or is_mixed(plain))
    if any(len(each) >= _SHORTEST_ARGUMENT and is_literal(each) for each in (head, plain if is_whole else "")):
        yield "password", start, start + len(value)


def _in_webhook(text: str, start: int, end: int) -> Iterator[Span]:
    """The last part of a chat robot's address, at Feishu, Slack and Discord."""
    if (match := re.compile(r"(?:\w{1,24}/){0,2}([\w-]{24,}+)", re.ASCII).match(text, end)) and is_random(match[1]):
        yield "token", *match.span(1)


def _lines_of_private_key(text: str, start: int, end: int) -> Iterator[Span]:
    """The lines are items of a list, or arguments of commands. Each is masked alone, so that the syntax survives."""
    gap = r"(?s:(?!-----|\[masked ).){0,300}?(?:\\++[nrt]|(?<![\\A-Za-z0-9+/]))"
    whole_line = re.compile(rf"{gap}([A-Za-z0-9+/]{{40,}}+={{0,2}}+)(?!\\*\":)")
    last_line = re.compile(
        rf"{gap}([A-Za-z0-9+/]{{2,39}}+=++|(?:[A-Za-z0-9+/]{{4}}){{2,9}}+)(?=\\+[nr]|[\r\n]|{QUOTE})"
        r"(?=(?s:(?![A-Za-z0-9+/]{40}).){0,300}?-----END )(?!\\*\":)"
    )
    width = 0
    while (line := whole_line.match(text, end)) and (len(line[1]) == width or is_key_line(line[1])):
        yield "private-key", *line.span(1)
        end, width = line.end(), len(line[1])
    if width and (line := last_line.match(text, end)):
        yield "private-key", *line.span(1)


Finder = Callable[[str, int, int], Iterator[Span]]  # Takes the text, and where a scan's hit starts and ends.

# The quote may open before the user or after it.
_in_curl = _option_of("curl", rf"(?P<user>{_USER}(?={QUOTE}))?", f"(?(user)|{_USER})")
_NAME_ENDS = r"(?![a-z.),;/]|\((?!\\*[\"']))"
_UP_TO_SIGN = r"""[\\"' ]{0,8}[:=]"""
_BEFORE_SIGN = f"(?={_UP_TO_SIGN})"
_READS_A_PASSWORD = r"sudo -s|(?:(?!\\n)[^\n|]){0,100}--(?:password-stdin|with-token)"
_AFTER_PASS = "(?:word|wd|phrase|code)?"

_Sign = tuple[str, str, Finder]
# In the text made lower case: a word, a condition that is tried at its end, and who looks closer.
# Each word stands under one of its rare letters, at whose first place in the word the scan starts.
_SIGNS: dict[str, list[_Sign]] = {
    "k": [
        ("key", r"(?<=private.key)(?:-----| block-----|\])", _lines_of_private_key),
        ("key", rf"(?<![\n(.\[]key)(?<![^iste] key)s?{_NAME_ENDS}", named.value_after),
        ("key", r"(?= ?(?:\?|\\+u))", named.value_after),  # Before a Chinese word, whatever stands ahead of it.
        ("[._p][as]k", _BEFORE_SIGN, named.value_after),
        ("token", _NAME_ENDS, named.value_after),
        ("cookie", r"(?=[\\\"':=])", named.cookies_after),
        ("/v2/hook/", "", _in_webhook),
        ("/api/webhooks/", "", _in_webhook),
        (r"slack\.com/services/", "", _in_webhook),
    ],
    "p": [
        ("pass", _AFTER_PASS + _NAME_ENDS, named.value_after),
        ("pwd", _NAME_ENDS, named.value_after),
        ("zip", r"(?= (?:-\w+ ){0,3}-p )", _option_of("", r" (?:-\w+ )*?-P ")),
        (" -p", "(?=[^ ])", _option_of("mysql|mariadb")),
        (" -p ", "", _option_of(r"sshpass(?= -\Z)|(?:docker|podman) login|mongo")),
    ],
    "c": [
        ("secret", _NAME_ENDS, named.value_after),
        ("credential", f"s?{_NAME_ENDS}", named.value_after),
        ("echo ", rf"(?:-n )?(?=[^\s|]{{3,200}} ?\| ?(?:{_READS_A_PASSWORD}))", _option_of("")),
        ("redis-cli ", r"(?:[^\n]{0,80}? )??-a ", _option_of("redis-")),
    ],
    "u": [
        ("auth", r"=?\((?=\\*[\"'])", _option_of("", rf"{QUOTE}[\w.@-]{{1,100}}{QUOTE}, ?(?={QUOTE})")),
        ("u6743", r"\\+u7801", named.value_after),  # The end of 授权码 in JSON that keeps to ASCII.
        ("auth", r"(?:orization)?(?=[\\\"':=])", named.value_after),
        (" -u ", "", _in_curl),
        ("--user ", "", _in_curl),
    ],
    "b": [
        ("bearer ", "", _after_scheme),
        ("--body ", "", _option_of("gh secret set")),
        ("basic ", "", _after_scheme),
        ("identified by", "", named.value_after),
        (r"\\u5bc6", r"\\+u(?:7801|94a5)", named.value_after),  # 密码 and 密钥 in JSON that keeps to ASCII.
    ],
}
_URL_SCAN = re.compile(r"://(?=[^\s/]{3,500}?@)")
_DATA_SOURCE_SCAN = re.compile(r":(?=[^\s:]{3,200}@tcp\()")
_CHINESE_SCANS = {words[0]: re.compile(words) for words in ("密[码钥]", "秘钥", "令(?:牌|(?<=口令))", "授权码")}
# What a condition demands of the next characters, where the word alone is common: as in PASSED, or in "speak".
_FOLLOWED_BY = {
    _AFTER_PASS + _NAME_ENDS: f"(?i-u:{_AFTER_PASS})[^a-zA-Z]",
    _NAME_ENDS: "[^a-zA-Z]",
    _BEFORE_SIGN: _UP_TO_SIGN,
}
WORDS = {  # For the prefilter.
    letter: "|".join(f"(?i-u:{word}){_FOLLOWED_BY.get(condition, '')}" for word, condition, _ in signs)
    for letter, signs in _SIGNS.items()
} | {character: character for character in ("@", *_CHINESE_SCANS)}


@cache
def _scan_for(letter: str) -> re.Pattern[bytes]:
    """With one empty group for each sign."""
    choices = (f"{word.partition(letter)[2]}(?<={word}){condition}()" for word, condition, _ in _SIGNS[letter])
    return re.compile(f"{letter}(?:{'|'.join(choices)})".encode())


def find(text: str, scans: Collection[str]) -> list[Span]:
    """Of the scans in `WORDS`, only those named are run."""
    hits: list[tuple[int, int, Finder]] = []
    if letters := [letter for letter in scans if letter in _SIGNS]:
        lower = text.encode("ascii", "replace").lower()  # One byte for each character, so positions agree.
        for letter in letters:
            scan, position = _scan_for(letter), 0
            while hit := scan.search(lower, position):  # On a short text, finditer takes twice as long.
                position = hit.end()
                hits.append((hit.start(), position, _SIGNS[letter][(hit.lastindex or 0) - 1][2]))
    if "@" in scans and "@" in text:
        hits += [(*hit.span(), _in_url) for hit in _URL_SCAN.finditer(text)]
        if "@tcp(" in text:
            hits += [(*hit.span(), _in_data_source) for hit in _DATA_SOURCE_SCAN.finditer(text)]
    for character, chinese_scan in _CHINESE_SCANS.items():
        if character in scans and character in text:
            hits += [(*hit.span(), named.value_after) for hit in chinese_scan.finditer(text)]
    if not hits:
        return []

    spans: list[Span] = []
    done = 0
    for start, end, finder in sorted(hits, key=lambda hit: hit[0]):
        # The end of one value may have taken in the name of the next.
        for kind, begin, stop in finder(text, start, end) if end >= done - _LONGEST_SEPARATOR else ():
            if begin >= done:
                spans.append((kind, begin, stop))
            elif stop > done:
                spans[-1] = *spans[-1][:2], stop
            done = spans[-1][2]
    return spans
