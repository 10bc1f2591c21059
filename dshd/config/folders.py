"""Where dshd keeps its own files. `DSHD_HOME` moves them all into one folder."""

import os

# The client imports this module on every run, so it uses neither pathlib nor, unless needed, platformdirs.


def _override() -> str | None:
    home = os.environ.get("DSHD_HOME")
    return os.path.abspath(os.path.expanduser(home)) if home else None


def state_folder() -> str:
    """The lock, the endpoint, the journal, the index and the log."""
    if home := _override():
        return home
    import platformdirs

    return platformdirs.user_state_dir("dshd", appauthor=False)


def config_file() -> str:
    if home := _override():
        return os.path.join(home, "config.toml")
    import platformdirs

    return os.path.join(platformdirs.user_config_dir("dshd", appauthor=False), "config.toml")


def log_file() -> str:
    return os.path.join(state_folder(), "dshd.log")
