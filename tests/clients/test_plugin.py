"""Which tests a run leaves out, and when that fails it."""

import os
import subprocess
import sys

import pytest

SUITE = """
import pytest
from tests.support.programs import require

def test_quick(): pass

@pytest.mark.full
def test_long(): pass

def test_client(): require("codex")
"""


@pytest.fixture
def run_suite(tmp_path, pytestconfig):
    def run(*args, source=SUITE, no_skip=""):
        (tmp_path / "test_suite.py").write_text(source)
        ours = {"DSHD_NO_SKIP": no_skip, "DSHD_TEST_PROGRAMS": str(tmp_path), "PYTHONPATH": str(pytestconfig.rootpath)}
        env = {**os.environ, **ours, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        argv = sys.executable, "-m", "pytest", "-p", "tests.support.offline", "-rs", *args
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_a_missing_program_skips_and_names_its_installer(run_suite):
    done = run_suite()
    assert done.returncode == 0
    assert "1 passed, 1 skipped, 1 deselected" in done.stdout
    assert "codex is not installed; run `scripts/install-test-programs`" in done.stdout


def test_full_adds_the_long_tests(run_suite):
    assert "2 passed, 1 skipped" in run_suite("--full").stdout


@pytest.mark.parametrize("source", [SUITE, "import pytest\npytest.importorskip('absent')"], ids=["test", "module"])
def test_no_skip_turns_a_skip_into_a_failure(run_suite, source):
    done = run_suite(source=source, no_skip="1")
    assert done.returncode
    assert "allows no skip" in done.stdout
