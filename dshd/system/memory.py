"""Keep the idle daemon small."""

import ctypes
import sys


def release() -> None:
    """glibc holds on to freed memory until it is asked to give it back."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
