import pytest

from dshd.formats.codex.picker import MOST_READS
from tests.support.clients import client
from tests.support.conversations import ClaudeLog


@pytest.mark.real
def test_a_large_batch_is_listed_in_a_codex_that_is_in_use(home):
    codex = client("codex", home.path)
    native = codex.record(home.project)
    for number in range(MOST_READS + 60):
        ClaudeLog.new(home).turn(f"question {number}")
    report = home.json("continue", "codex", "--from", "claude", "--all", "--apply")
    listed = {row.id: row.title for row in codex.listed(home.project) if row.id != native}
    assert (listed, report["notices"]) == ({item["targetId"]: item["title"] for item in report["items"]}, [])
