"""The manual against the product."""

import re
import shlex
from pathlib import Path

import pytest

from dshd.cli.commands import COMMANDS, build_parser
from dshd.cli.shell import Shell
from dshd.i18n import catalogue
from tests.support.conversations import ClaudeLog
from tests.support.home import SAMPLES

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *SAMPLES.glob("*/README.md")]
GUIDES = ["README.md", "README.zh.md", "docs/zh/guide.md", "docs/shuttle.md", "docs/configuration.md"]
# These need a server, a browser, a service manager or a real client, and have tests of their own.
NEEDS_MORE = {"push", "pull", "--host", "sync", "service", "panel", "doctor", "--open", "resume", "relocate"}


def text_of(page):
    return page.read_text(encoding="utf-8")


def commands_in(page):
    """The words of each dshctl command in a code block or in backticks."""
    for line in re.findall(r"(?m)(?:^|`)dshctl ([^`\n]+)", re.sub(r"(?m)^dshctl ·.*", "", text_of(page))):
        words = shlex.split(re.split(r" [#>|] | \\\|", line)[0])
        yield ["codex" if word == "TOOL" else re.split(r"\\?\|", word)[0] for word in words]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", text_of(target)) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_documented_command_and_option_exists(capsys):
    for page in PAGES:
        for words in commands_in(page):
            assert words[0] in COMMANDS, (page, words)
            names = [word for word in words[:2] if not word.startswith("-")]
            with pytest.raises(SystemExit):
                nested = words[0] in ("jobs", "sync", "service", "config", "archive")
                build_parser(Shell(json=False), words[:1]).parse([*names[: 1 + nested], "--help"])
            known = capsys.readouterr().out
            assert all(word in known for word in words if word.startswith("--")), (page, words)


@pytest.mark.parametrize("guide", GUIDES)
def test_the_guides_commands_run(home, guide):
    ClaudeLog.new(home).turn("Fix the upload")
    ClaudeLog.new(home).turn("修复上传")
    log = ClaudeLog.new(home).turn("数据库迁移")
    (home.path / "Downloads").mkdir()
    home.run("continue", "dsh", "--apply")
    for words in commands_in(ROOT / guide):
        if not NEEDS_MORE.intersection(words) and words != ["continue"]:  # Alone, it needs a terminal.
            job = home.json("continue", "pi", "--apply")["jobId"]
            values = {"ID": log.id, "REF": log.id, "JOB": job, "BACKUP": SAMPLES / "dsha/v5.tar.gz"}
            home.run(*((values | {"KEY": "language", "VALUE": "en"}).get(word, word) for word in words))


def test_troubleshooting_quotes_real_messages():
    section = text_of(ROOT / "docs/troubleshooting.md").partition("## By message")[2]
    quotes = [quote for cell in re.findall(r"(?m)^\| (`.*?) \|", section) for quote in re.findall("`(.*?)`", cell)]
    assert len(quotes) > 15
    assert [quote for quote in quotes if not any(quote in message for message in catalogue("en").values())] == []
