import pytest

from tests.panel.browser import Tabs, chromium


# Not for the session: Playwright keeps an event loop running in this thread, which async tests cannot share.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def tabs(browser, home):  # `home` stops its daemon after the tabs have closed.
    tabs = Tabs(browser)
    yield tabs
    tabs.close()
    assert tabs.faults == []
