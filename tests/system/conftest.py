import pytest

from dshd.system import secrets
from dshd.system.secrets import prefilter


@pytest.fixture(params=[True, False], ids=["prefiltered", "every scan"])
def each_search(request, monkeypatch):
    """The search for keys as a busy worker runs it, and as the daemon does."""
    monkeypatch.setattr(prefilter, "_WORTH_LOADING", 0)
    monkeypatch.setattr(secrets._prefilter, "is_allowed", request.param)
    assert bool(secrets._prefilter.scans_for("harmless")) != request.param
