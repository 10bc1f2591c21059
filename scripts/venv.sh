# shellcheck shell=sh
# Create .venv if there is none, and set $python to its interpreter.
if [ ! -d .venv ]; then
  for python in python3 python3.15 python3.14 python3.13 python3.12 python3.11 python ""; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  [ -n "$python" ] || { echo "dshd needs Python 3.11 or newer. Install it, then run this again." >&2; exit 1; }
  "$python" -m venv .venv || { rm -rf .venv; exit 1; }
fi
if [ -d .venv/Scripts ]; then python=.venv/Scripts/python; else python=.venv/bin/python; fi
