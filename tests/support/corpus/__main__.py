"""Write a seeded store, and print its totals as JSON."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from tests.support.corpus import FORMATS, write_store
from tests.support.corpus.texts import MIB

parser = argparse.ArgumentParser(prog="python -m tests.support.corpus", description=__doc__)
parser.add_argument("home", type=Path, help="scratch home that receives .claude or .codex")
parser.add_argument("--format", choices=FORMATS, required=True)
parser.add_argument("--sessions", type=int, required=True)
parser.add_argument("--mib", type=float, required=True, help="total size; a session has at least about 3 KiB")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--cwd", default="/home/dev/demo", help="working folder that the sessions record")
args = parser.parse_args()
if args.sessions < 1 or args.mib <= 0:
    parser.error("--sessions and --mib must be positive")
if not args.cwd.startswith("/"):
    parser.error("--cwd must be absolute")
print(json.dumps(asdict(write_store(args.home, args.format, args.sessions, int(args.mib * MIB), args.seed, args.cwd))))
