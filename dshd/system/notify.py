"""Desktop notifications that report a click. plyer cannot, so it is only the fallback."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

_APP = "dshd"
_SEND_SECONDS = 10
# The texts are arguments, never part of the script.
_DIALOG = """on run {heading, body, action, cancel}
display dialog body with title heading buttons {cancel, action} default button 2 cancel button 1
end run"""


class Note(NamedTuple):
    title: str
    body: str
    action: str  # The button that does what a click does.
    dismiss: str


class Notifier:
    """At most one notification a topic is on the screen."""

    def __init__(self, tasks: TaskGroup, on_click: Callable[[], None]) -> None:
        self._tasks, self._on_click = tasks, on_click
        self._sent: dict[str, str] = {}
        self._dialogs: dict[str, anyio.CancelScope] = {}

    async def show(self, topic: str, note: Note) -> bool:
        """False unless it is known to have reached a desktop."""
        await self.clear(topic)
        if sys.platform == "darwin":  # Its notification centre serves only signed application bundles.
            self._dialogs[topic] = anyio.CancelScope()
            self._tasks.start_soon(self._ask, note, self._dialogs[topic])
            return "SSH_CONNECTION" not in os.environ
        if sys.platform != "win32" and not any(map(os.environ.get, ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY"))):
            return False
        with suppress(Exception), anyio.move_on_after(_SEND_SECONDS):
            if await self._send(topic, note):
                return True
        vars(self).pop("_desktop", None)  # Its connection may be to a session that has ended.
        self._sent.clear()
        with anyio.move_on_after(_SEND_SECONDS):
            await anyio.to_thread.run_sync(_send_with_plyer, note, abandon_on_cancel=True)
        return False  # plyer returns as if it had worked even with no desktop.

    async def clear(self, topic: str) -> None:
        if dialog := self._dialogs.pop(topic, None):
            dialog.cancel()
        if identifier := self._sent.pop(topic, None):
            with suppress(Exception), anyio.move_on_after(_SEND_SECONDS):  # The user may have closed it.
                await self._desktop.clear(identifier)

    @cached_property
    def _desktop(self) -> Any:
        from desktop_notifier import DesktopNotifier

        return DesktopNotifier(_APP, app_icon=None)

    async def _send(self, topic: str, note: Note) -> bool:
        desktop = await anyio.to_thread.run_sync(getattr, self, "_desktop")  # The import is slow.
        from desktop_notifier import Button

        dispatched: list[bool] = []  # `send` raises nothing when there is no desktop.
        identifier = await desktop.send(
            note.title,
            _without_markup(note.body),
            buttons=[Button(note.action, self._on_click)],  # Xfce reports no click on the body.
            on_clicked=self._on_click,
            on_dispatched=partial(dispatched.append, True),
            timeout=0,  # It stays until it is seen.
        )
        if dispatched:
            self._sent[topic] = identifier
        return bool(dispatched)

    async def _ask(self, note: Note, scope: anyio.CancelScope) -> None:
        with scope, suppress(OSError):
            if not (await anyio.run_process(["osascript", "-e", _DIALOG, "--", *note], check=False)).returncode:
                self._on_click()


def _without_markup(text: str) -> str:
    """Some Linux desktops read the body as HTML and some do not, so escaping would be wrong on one kind."""
    return text.translate(str.maketrans("<>&", "‹›＆"))


def _send_with_plyer(note: Note) -> None:
    # Inside a Flatpak, plyer puts the text between single quotes unescaped. Windows limits both lengths.
    title, body = (_without_markup(text).replace("'", "’").replace("\\", "/") for text in note[:2])
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        from plyer import notification

        notification.notify(title=title[:63], message=body[:255], app_name=_APP)
