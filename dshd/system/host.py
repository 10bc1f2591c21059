"""What kind of machine this is."""

import os
from functools import cache


@cache
def on_android() -> bool:
    """True in Termux and in a proot guest, which may hide Android's variables but still mounts its folders."""
    return "ANDROID_ROOT" in os.environ or any(map(os.path.exists, ("/system/build.prop", "/storage/emulated")))
