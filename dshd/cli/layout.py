"""Text for a terminal, where a Chinese character is two columns wide and a control character is a command."""

import os
import re
import sys
import time
from collections.abc import Sequence
from unicodedata import combining, east_asian_width

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_GAP = "  "


def harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(letter) else 2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def cut(text: str, columns: int) -> str:
    if width(text) <= columns:
        return text
    text = text[:columns]
    while text and width(text) >= columns:
        text = text[:-1]
    return text + "…"


def wrap(text: str, columns: int) -> list[str]:
    """Breaks at spaces, and between Chinese characters but not before their punctuation."""
    lines = [""]
    for word in re.findall(r"\s*(?:[\u4e00-\u9fff]|[^\s\u4e00-\u9fff]+)[，。；：、）]*", text):
        if lines[-1] and width(lines[-1] + word) > columns:
            lines.append(word.lstrip())
        else:
            lines[-1] += word
    return lines


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], flexible: int = -1) -> str:
    """At a terminal that is too narrow, the `flexible` column is cut short."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in (headings, *rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty() and (columns := os.get_terminal_size().columns):
        excess = sum(widths) + len(_GAP) * (len(widths) - 1) - columns
        widths[flexible] = min(widths[flexible], max(widths[flexible] - excess, 16))
    fitted = ([cut(cell, size) for cell, size in zip(row, widths, strict=True)] for row in cells)
    padded = ((cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=True)) for row in fitted)
    return "\n".join(_GAP.join(row).rstrip() for row in padded)


def moment(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(milliseconds / 1000))
