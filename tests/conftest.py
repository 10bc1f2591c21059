import pytest

from tests.support import programs
from tests.support.home import Home

pytest_plugins = ["tests.support.offline"]


@pytest.fixture
def new_home(tmp_path):
    """Makes scratch users, and stops their daemons afterwards."""
    homes = []

    def make(name):
        homes.append(Home(tmp_path.resolve() / name, programs.PATH))
        return homes[-1]

    yield make
    for made in homes:
        made.close()


@pytest.fixture
def home(new_home):
    return new_home("home")
