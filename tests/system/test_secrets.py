"""No key stands in this file: each is made from a seed."""

import json
import random
import string
import sysconfig
import textwrap
from pathlib import Path

import pytest
import zstandard

from dshd.system import secrets
from dshd.system.secrets import shapes
from tests.support.home import SAMPLES

pytestmark = pytest.mark.usefixtures("each_search")

RANDOM = random.Random(1)
ALNUM = string.ascii_letters + string.digits
TOKEN, BASE64, BASE32 = ALNUM + "-_", ALNUM + "+/", string.ascii_uppercase + "234567"
HEX = "0123456789abcdef"


def some(count, letters=ALNUM):
    return "".join(RANDOM.choices(letters, k=count))


def armoured(name, headers="", ending=""):
    body = "\n".join(textwrap.wrap(some(1190, BASE64) + "==", 64))
    return f"-----BEGIN {name}-----\n{headers}{body}\n{ending}-----END {name}-----"


KEYS = [
    ("api-key", "sk-ant-api03-" + some(95, TOKEN)),
    ("api-key", "sk-proj-" + some(156, TOKEN)),
    ("api-key", "sk-or-v1-" + some(64, "0123456789abcdef")),
    ("api-key", "sk-" + some(32, "0123456789abcdef")),
    ("api-key", "sk-None-" + some(48)),
    ("api-key", "sk-cp-" + some(100, TOKEN)),
    ("api-key", "gsk_" + some(52)),
    ("baidu-key", f"bce-v3/ALTAK-{some(21)}/{some(40, HEX)}"),
    ("zhipu-key", f"{some(32, HEX)}.{some(16)}"),
    ("modelscope-token", "ms-" + "-".join(some(count, HEX) for count in (8, 4, 4, 4, 12))),
    ("jwt", f"eyJ{some(33, TOKEN)}.eyJ{some(120, TOKEN)}.{some(43, TOKEN)}"),
    ("volcengine-key", "ark-" + "-".join(some(count, HEX) for count in (8, 4, 4, 4, 12, 5))),
    ("mimo-key", "tp-" + some(48)),
    ("api-key", "sk-ws-" + ".".join(some(count) for count in (1, 7, 4, 90))),
    ("api-key", "sk-cp-" + "_".join(some(12) for _ in range(9))),
    ("gitlab-token", "gloas-" + some(64, HEX)),
    ("slack-token", "xoxe-1-" + some(146)),
    ("age-key", "AGE-SECRET-KEY-1" + some(58).upper()),
    ("gitlab-token", "glrt-" + some(20, TOKEN)),
    ("slack-token", f"xapp-1-A{some(10, BASE32)}-{some(13, string.digits)}-{some(64, HEX)}"),
    ("github-token", "ghp_" + some(36)),
    ("github-pat", f"github_pat_{some(22)}_{some(59)}"),
    ("gitlab-token", "glpat-" + some(20, TOKEN)),
    ("aws-key", "AKIA" + some(16, BASE32)),
    ("aws-secret", "aws_secret_access_key = " + some(40, BASE64)),
    ("aws-secret", f'AWS_SECRET_ACCESS_KEY="{some(40, BASE64)}'),
    ("aliyun-key", "LTAI5t" + some(18)),
    ("tencent-key", "AKID" + some(32)),
    ("google-key", "AIza" + some(35, TOKEN)),
    ("slack-token", f"xoxb-{some(12, string.digits)}-{some(13, string.digits)}-{some(24)}"),
    ("stripe-key", "sk_live_" + some(24)),
    ("npm-token", "npm_" + some(36)),
    ("pypi-token", "pypi-AgE" + some(150, TOKEN)),
    ("huggingface-token", "hf_" + some(34)),
    ("private-key", armoured("OPENSSH PRIVATE KEY")),
    ("private-key", armoured("RSA PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{some(32)}\n\n")),
    ("private-key", armoured("PGP PRIVATE KEY BLOCK", "\n", "=Zq8v\n")),
]


def numbered(text, pattern):
    return "\n".join(pattern.format(number) + line for number, line in enumerate(text.split("\n"), 1))


FORMS = {
    "plain": lambda key: key,
    "crlf": lambda key: key.replace("\n", "\r\n"),
    "after Chinese": lambda key: f"密钥是{key}，别外传",
    "cat -n": lambda key: numbered(key, "{:6}\t"),
    "arrows": lambda key: numbered(key, "{:6}→"),
    "grep -n": lambda key: numbered(key, "deploy/.env:{}:"),
    "coloured": lambda key: f"\x1b[01;31m\x1b[K{key}\x1b[m",
    "in a URL": lambda key: f"?next=%2Fv1%3Fkey%3D{key}&page=2",
    "string literals": lambda key: " +\n".join(f'    "{line}\\n"' for line in key.split("\n")),
}
ESCAPES = {
    "text": lambda text: text,
    "json": lambda text: json.dumps({"output": text, "status": 0}, ensure_ascii=False),
    "ascii json": lambda text: json.dumps({"output": text, "status": 0}),
    "json in json": lambda text: json.dumps([json.dumps({"output": text}), "other"]),
}


def test_every_shape_has_an_example():
    assert {kind for kind, _ in KEYS} == {shape.kind for shape in shapes.SHAPES} | {"jwt", "zhipu-key"}


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("form", FORMS)
def test_each_shape_is_masked(form, escape):
    for kind, key in KEYS:
        masked, count = secrets.mask(ESCAPES[escape](f"before\n{FORMS[form](key)}\nafter"))
        assert (count, f"[masked {kind}]" in masked) == (1, True), key
        assert "before" in masked and "after" in masked
        assert not any(line[-12:] in masked for line in key.split("\n") if line), key
        assert secrets.mask(masked) == (masked, 0)
        if escape != "text":
            assert len(json.loads(masked)) == 2


def test_a_private_key_without_its_end_is_masked():
    cut = "\n".join(armoured("EC PRIVATE KEY").split("\n")[:5])
    assert secrets.mask(f"{cut}\n[output truncated]") == ("[masked private-key]\n[output truncated]", 1)


def test_a_match_stays_inside_one_json_string():
    name = some(64)
    text = json.dumps({"first": "-----BEGIN PRIVATE KEY-----\n" + some(64), name: ["next"]})
    assert json.loads(secrets.mask(text)[0]) == {"first": "[masked private-key]", name: ["next"]}


LINE_FORMS = {
    "notebook": lambda lines: json.dumps({"text": [line + "\n" for line in lines]}, indent=1),
    "ansible": lambda lines: json.dumps({"stdout_lines": lines}, indent=4),
    "readlines": lambda lines: repr([line.encode() + b"\n" for line in lines]),
    "array": lambda lines: "const k = [\n" + ",\n".join(f"  '{line}'" for line in lines) + "].join('\\n')",
    "echo": lambda lines: "\n".join(f'echo "{line}" >> k.pem' for line in lines),
    "comment": lambda lines: "\n".join([lines[0], "Comment: Alice's key", "", *lines[1:]]),
    "in pieces": lambda lines: json.dumps(["\n".join(lines[:3]), "\n".join(lines[3:])]),
}


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("form", LINE_FORMS)
def test_a_private_key_as_separate_lines_is_masked(form, escape):
    body = textwrap.wrap(some(64 * 5 + 22, BASE64) + "==", 64)
    text = ESCAPES[escape](
        LINE_FORMS[form](["-----BEGIN RSA PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----"])
    )
    masked, count = secrets.mask(text)
    assert ([line for line in body if line in masked], count) == ([], 1)
    assert secrets.mask(masked) == (masked, 0)
    if escape != "text":
        assert len(json.loads(masked)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "sk-" + "x" * 48,
        "sk-ant-api03-" + "x" * 40,
        "sk-proj-your-api-key-goes-right-here",
        "ghp_" + "0" * 36,
        "github_pat_" + "X" * 82,
        "aws_secret_access_key = " + "A" * 40,
        "aws_secret_access_key = os.environ['AWS_SECRET_ACCESS_KEY']",
        "task-" + some(32),
        "sk-learn-is-not-what-the-package-is-called",
        'if pem.startswith("-----BEGIN PRIVATE KEY-----") and pem.endswith("-----END PRIVATE KEY-----"):',
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "`-----BEGIN RSA PRIVATE KEY-----` starts it: see /home/me/projects/backend/config/certificates/dev",
        "a PEM starts with -----BEGIN PRIVATE KEY----- since commit " + some(40, HEX),
        armoured("CERTIFICATE"),
        armoured("PUBLIC KEY"),
    ],
    ids=lambda text: text[:24],
)
def test_what_only_looks_like_a_key_is_left(text):
    assert secrets.mask(text) == (text, 0)


def test_the_samples_are_left_alone():
    files = [path for path in SAMPLES.rglob("*") if path.is_file()]
    assert len(files) > 100
    for path in files:
        with zstandard.open(path) if path.suffix in (".zst", ".zstd") else path.open("rb") as file:
            assert not [*secrets.find(file.read().decode(errors="replace"))], path


def test_ordinary_code_is_left_alone():
    """The standard library and every installed package. The former's own tests ship real private keys."""
    library, packages = Path(sysconfig.get_path("stdlib")), Path(pytest.__file__).parents[1]
    ours = (path for path in library.rglob("*") if not {"test", "site-packages"} & {*path.relative_to(library).parts})
    suffixes = {".py", ".pyi", ".js", ".ts", ".c", ".h", ".json", ".md", ".rst", ".txt", ".html", ".css", ".pem", ""}
    size, flagged = 0, []
    for path in (*ours, *packages.rglob("*")):
        if path.suffix in suffixes and path.is_file() and path.stat().st_size < 8 << 20:
            text = path.read_bytes().decode(errors="replace")
            size += len(text)
            flagged += [(str(path), kind) for kind, _, _ in secrets.find(text)]
    assert size > 30 << 20
    assert [hit for hit in flagged if hit[1] not in ("password", "secret", "token", "jwt")] == []
    assert len(flagged) < size / 10**6, flagged  # Examples in documentation assign literal passwords.


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "sk-ant-"),
        ("", "glpat-"),
        ("", "github_pat_"),
        ("", "AKIA"),
        ("", "eyJ"),
        ("password", " "),
        ("password=", "\\"),
        ("://", "a:"),
        ("", "密码"),
        ("", "密码是" + "字" * 200),
        ("", "password=a'" + "b" * 400),
        ("password='a", "\\"),
        ("", "xoxb-12345678"),
        ("aws_secret_access_key", " "),
        ("", "aws_secret_access_key\\\\"),
        ("", "-----BEGIN PRIVATE KEY-----" + "A" * 39),
        ("-----BEGIN PRIVATE KEY-----", "A" * 39 + "\n"),
        ("-----BEGIN PRIVATE KEY-----", "A" * 64 + "\n"),
        ("-----BEGIN PRIVATE KEY-----", '" "'),
    ],
)
def test_time_is_linear(start, unit):
    """Each takes about a second at most. Were it quadratic, it would take hours."""
    key = KEYS[0][1]
    masked, _ = secrets.mask(f"{start}{unit * ((1 << 20) // len(unit))}\n{key}")
    assert key not in masked
