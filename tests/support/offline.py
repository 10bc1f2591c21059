"""The pytest plugin that decides how tests run: with loopback as their only network, and which may be left out.

`--full` adds the tests marked `full`. With DSHD_NO_SKIP=1 a skip fails the run.
PYTEST_DONT_REWRITE, since `programs` imports this module before pytest loads it.
"""

import contextlib
import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

import pytest

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1
OWN_NETWORK = "DSHD_TEST_NETWORK"  # names the namespace that we made, for the processes that inherit it


def current_network():
    return os.readlink("/proc/thread-self/ns/net")


def is_offline():
    return OWN_NETWORK in os.environ and os.environ[OWN_NETWORK] == current_network()


def enter_new_network():
    import fcntl

    uid, gid = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        raise OSError("unshare was refused")
    if uid:
        for name, text in ("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1"):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.environ[OWN_NETWORK] = current_network()


def go_offline():
    """Leave this thread, and all that it starts, only a loopback of their own, where the system allows it."""
    if sys.platform != "linux" or is_offline():
        return
    # Try in a child first: AppArmor can grant the namespace and then refuse its loopback, and there is no way back.
    if (child := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            enter_new_network()
            os._exit(0)
        os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        enter_new_network()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run multi-gigabyte inputs and soaks")


@pytest.hookimpl(tryfirst=True)
def pytest_configure():
    go_offline()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    if os.environ.get("DSHD_NO_SKIP") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"DSHD_NO_SKIP=1 allows no skip. {report.longrepr[2]}"
    return report
