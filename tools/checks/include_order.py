"""Checks that the product's folders include only those that come before them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Folders on one line do not include each other.
ORDER = """
core
kernels
fp8
params
layers optim distributed
engine/io
engine/tokenizers engine/report engine/smoke
engine/storage engine/families
engine/hub
engine/config
engine/data
engine/training
tools
"""
LEVELS = {room: level for level, line in enumerate(ORDER.splitlines()) for room in line.split()}
SUFFIXES = {".cpp", ".h", ".cu", ".cuh"}
# A name with no folder is a generated header.
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]*/[^"]*)"')


def room_of(path: str) -> str:
    parts = path.split("/")
    return "/".join(parts[:2]) if parts[0] == "engine" else parts[0]


def faults(root: Path) -> Iterator[str]:
    for top in sorted({room.split("/")[0] for room in LEVELS}):
        for file in sorted(path for path in (root / top).rglob("*") if path.suffix in SUFFIXES):
            name = file.relative_to(root).as_posix()
            room = room_of(name)
            if room not in LEVELS:
                yield f"{name}: {room} has no place in the order of {Path(__file__).name}"
                continue
            for number, line in enumerate(file.read_text().splitlines(), 1):
                other = room_of(found[1]) if (found := INCLUDE.match(line)) else room
                if other != room and LEVELS.get(other, sys.maxsize) >= LEVELS[room]:
                    yield f"{name}:{number}: {room} may not include {other}"


if __name__ == "__main__":
    all_faults = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2]))
    for fault in all_faults:
        print(fault)
    sys.exit(1 if all_faults else 0)
