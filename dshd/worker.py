"""A job's helper process: it runs the functions that the daemon sends, and exits when the daemon does.

It writes only in the job's stage and folder, so killing it is always safe. Both pipes are private to the
daemon that started it, which is why they may carry pickles.
"""

import os
import pickle
import queue
import sys
import threading

from dshd.errors import DshdError
from dshd.jobs.meter import Meter
from dshd.plan import Message
from dshd.system.build import BUILD


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray print must not reach the pipe.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send(kind: str, value: object) -> None:
        data = pickle.dumps((kind, value))
        replies.write(len(data).to_bytes(8) + data)
        replies.flush()

    def receive() -> None:
        while size := int.from_bytes(sys.stdin.buffer.read(8)):
            requests.put(sys.stdin.buffer.read(size))
        os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    while request := requests.get():
        try:
            if sys.argv[1] != BUILD:
                raise DshdError("upgraded")
            function, arguments = pickle.loads(request)
            send("result", function(Meter(lambda count: send("advanced", count)), *arguments))
        except Exception as error:
            send("failure", Message.of(error))


if __name__ == "__main__":
    main()
