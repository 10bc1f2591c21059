"""A client's interactive interface on a pseudo-terminal, read as the screen that a user would see."""

import contextlib
import os
import re
import select
import signal

import pyte

from tests.support.clients.process import wait_for

COLUMNS = 300
# Sequences for modern terminals (keyboard protocols, graphics, capability queries), which pyte would print as text.
UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<=>][0-9;]*[a-zA-Z]|\x1b\[\?[0-9;]*(\$p|[umn])|\x1b[P_].*?\x1b\\", re.S)
UNFINISHED = re.compile(rb"(\x1b(?:\[[ -?]*)?)\Z")


@contextlib.contextmanager
def terminal(client, cwd, *args, lines=600):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (lines, COLUMNS))
    try:
        with client.start(cwd, *args, stop=signal.SIGKILL, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            yield Terminal(process, ours, lines)
    finally:
        os.close(ours)
        os.close(theirs)


class Terminal:
    def __init__(self, process, descriptor, lines):
        self.process, self.descriptor, self.unfinished = process, descriptor, b""
        self.screen = pyte.Screen(COLUMNS, lines)
        self.screen.write_process_input = self.press  # answers the client's questions about the terminal
        self.stream = pyte.ByteStream(self.screen)

    def press(self, keys):
        os.write(self.descriptor, keys.encode())

    def read(self, patience=0.0):
        output = b""
        while select.select([self.descriptor], [], [], 0.02 if output else patience)[0] and len(output) < 2**20:
            output += os.read(self.descriptor, 65536)
        whole, self.unfinished, *_ = *UNFINISHED.split(self.unfinished + output), b""
        self.stream.feed(UNKNOWN_TO_PYTE.sub(b"", whole))
        rows = (row for _, row in sorted(self.screen.buffer.items()) if row)
        lines = ("".join(row[column].data for column in range(max(row) + 1)).rstrip() for row in rows)
        return "\n".join(filter(None, lines))

    def wait(self, ready):
        return wait_for(lambda: ready(self.read()), self.process, lambda: f"unexpected screen:\n{self.read()}")

    def showing(self, pattern, words=""):
        """The screen, once it matches the pattern, holds the words, and has stopped changing."""

        def settled(text):
            return re.search(pattern, text) and words in text and self.read(patience=0.3) == text and text

        return self.wait(settled)
