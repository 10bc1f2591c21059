"""The six real clients, each driven against a scripted model, in a scratch home, with loopback as its only network.

    codex = client("codex", home)      # skips the test if the client cannot run here
    id = codex.record(cwd, tag="x")    # a native conversation of two turns, described below
    codex.listed(cwd)                  # what the picker offers: rows with .id and .title
    codex.shown(cwd, id)               # what the interface draws, as text; `until="words"` waits for those words
    codex.resume(cwd, id, prompt="continue please", script=None)

`resume` takes one more turn, as a user would, and returns the history that the model first received: a list of
(kind, call_id, text), where kind is user, assistant, reasoning, call, result or image. An image reads as
`image_mark(its bytes)`, also within a result. The history includes the client's own injected context and ends with the
prompt. The model answers "Resumed." unless a script (see tests.support.model) says otherwise. Any failure raises
ClientError, also a request that a hosted API would reject.

`shown` reads the real terminal interface, except for DSH, where it is the text that the engine hands to the browser.
`shown` works on a copy of the store, and so does `listed` wherever looking would change a conversation.

A recording holds "first question x 你好", the reasoning "thinking x", "Running two commands.", two parallel calls whose
results hold "alpha-x" and "beta-x", "first answer x", "second question x" and "second answer x". Record one before
testing a writer: an empty store hides faults in Codex's picker and DSH's workspaces.

For anything else:

    codex.run(cwd, "mcp", "list", script=None, env=None, stdin="")   # the client's arguments; returns its output
    codex.environment                  # the whole environment, for starting it yourself
    codex.model.requests               # the bodies that the model received; `history(body)` flattens one

    with client("dsh", home).engine(script=None, env=None, args=()) as engine:    # a running `dsh web`
        id = engine.create(cwd)
        engine.turn(id, "hello")       # returns the answer
        engine.events(id), engine.rows(cwd), engine.call("session/list", _request={}), engine.model.requests

DSH's rows also have .workspace, .error, .log_title and .cwd. Settings that point a client at the model are merged into
its configuration files; whatever else those hold is kept.
"""

from tests.support.clients.claude import ClaudeCode
from tests.support.clients.codex import Codex
from tests.support.clients.dsh import Dsh
from tests.support.clients.opencode import OpenCode
from tests.support.clients.pi import Pi
from tests.support.clients.process import ClientError
from tests.support.clients.reasonix import Reasonix
from tests.support.model_history import history, image_mark

__all__ = ["CLIENTS", "ClientError", "client", "history", "image_mark"]

CLIENTS = {"dsh": Dsh, "claude-code": ClaudeCode, "codex": Codex, "pi": Pi, "reasonix": Reasonix, "opencode": OpenCode}


def client(tool, home):
    return CLIENTS[tool](home)
