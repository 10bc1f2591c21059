"""Tells one install from another, so that old and new code never work on one job."""

import os

import dshd


def installed_build() -> str:
    """The version and the time of the install, as they are on disk now."""
    return f"{dshd.__version__}+{os.stat(dshd.__file__).st_mtime_ns}"


def is_newer(build: str, than: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in text.replace("+", ".").split(".") if part.isdigit()]

    return numbers(build) > numbers(than)


BUILD = installed_build()
