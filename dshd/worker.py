"""A job's helper process: it runs the functions that the daemon sends, and exits when the daemon does.

It writes only in the job's stage and folder, so killing it is always safe. Both pipes are private to the
daemon that started it, which is why they may carry pickles.
"""

import gc
import importlib
import os
import pickle
import queue
import sys
import threading

from dshd.errors import DshdError
from dshd.jobs.meter import Meter
from dshd.plan import Message
from dshd.system import secrets
from dshd.system.build import BUILD
from dshd.system.host import allow_long_paths


def main() -> None:
    build, module = sys.argv[1:]
    allow_long_paths()
    secrets.expect_much_text()
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, whatever touches a pipe that a thread is reading blocks, as a library may do when it is loaded.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # A stray print must not reach the pipe.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send(kind: str, value: object) -> None:
        data = pickle.dumps((kind, value))
        replies.write(len(data).to_bytes(8) + data)
        replies.flush()

    def receive() -> None:
        while size := int.from_bytes(orders.read(8)):
            requests.put(orders.read(size))
        os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    if build == BUILD:
        gc.disable()  # Imports make no garbage, and the collector need never walk what they do make.
        importlib.import_module(module)
        gc.freeze()
        gc.enable()
    while request := requests.get():
        try:
            if build != BUILD:
                raise DshdError("upgraded")
            function, arguments = pickle.loads(request)
            send("result", function(Meter(lambda count: send("advanced", count)), *arguments))
        except Exception as error:
            send("failure", Message.of(error))


if __name__ == "__main__":
    main()
