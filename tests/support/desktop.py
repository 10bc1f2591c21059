"""A real desktop with nothing else on it: Xvfb, a session bus, and dunst to show notifications."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support import programs
from tests.support.home import wait_for

_BUS = """<busconfig><type>session</type><listen>unix:dir={folder}</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""
# In the top left corner, and with a left click that acts, as on GNOME and KDE.
_DUNST = "[global]\norigin = top-left\noffset = 0x0\nmouse_left_click = do_action, close_current\n"


class Desktop:
    def __init__(self, env):
        self.env = env  # What a program needs to find this desktop.

    def run(self, program, *words):
        env = {**self.env, "PATH": programs.PATH}
        return subprocess.run([programs.require(program), *words], env=env, capture_output=True, text=True).stdout

    def shown(self):
        count = self.run("dunstctl", "count", "displayed").strip()
        return int(count) if count.isdigit() else None

    def click(self):
        self.run("xdotool", "mousemove", "20", "20", "click", "1")

    def closed(self):
        """(title, body) of each notification that has left the screen, newest first."""
        (notes,) = json.loads(self.run("dunstctl", "history"))["data"]
        return [(note["summary"]["data"], note["body"]["data"]) for note in notes]


@contextmanager
def desktop(folder):
    folder.mkdir()
    (folder / "bus.conf").write_text(_BUS.format(folder=folder))
    (folder / "dunstrc").write_text(_DUNST)
    env = {}
    with ExitStack() as stack:

        def start(program, *words):
            options = {"env": {**env, "HOME": folder, "PATH": programs.PATH}, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([programs.require(program), *words], stderr=subprocess.DEVNULL, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process.stdout

        # Without a socket file, displays in different network namespaces cannot meet.
        env["DISPLAY"] = ":" + start("Xvfb", "-displayfd", "1", "-nolisten", "unix").readline().strip()
        bus = start("dbus-daemon", f"--config-file={folder}/bus.conf", "--print-address")
        env["DBUS_SESSION_BUS_ADDRESS"] = bus.readline().strip()
        start("dunst", "-config", folder / "dunstrc")
        made = Desktop(env)
        wait_for(lambda: made.shown() == 0)
        yield made
