"""Times `quaver tokenize` of two builds side by side, on JSON Lines with the byte tokenizer.

    python3 tools/bench/tokenize_speed.py OLD/quaver NEW/quaver

The builds take turns, each keeps its best time, and their shards must be equal.
"""

import argparse
import filecmp
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Words = Callable[[int], str]
FORMS: dict[str, Callable[[Words], dict[str, object]]] = {
    "pages": lambda words: {"text": words(700), "url": words(2), "meta": {"score": 0.5}},
    "lines": lambda words: {"text": words(15)},
    "pairs": lambda words: {"prompt": words(20), "completion": words(70)},
    "chats": lambda words: {
        "messages": [{"role": role, "content": words(60)} for role in ("user", "assistant") * 2]
    },
}


def write_records(path: Path, form: str, mib: int) -> None:
    chance = random.Random(1)
    known = [*(ROOT / "docs/data.md").read_text().split(), "naïve", "中文", *["\n"] * 30]
    records = (FORMS[form](lambda count: " ".join(chance.choices(known, k=count))) for _ in range(200))
    block = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    path.write_bytes(block * max((mib << 20) // len(block), 1))


def seconds(program: Path, records: Path, shard: Path) -> tuple[float, float]:
    """By the clock, and of the CPU in user mode."""
    start = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    command: list[str | Path] = [program, "tokenize", records, "--tokenizer", "bytes", "--out", shard]
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start[0], resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--mib", type=int, default=100, help="of each form")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| records | old, s | new, s | speed-up | old, user s | new, user s | speed-up |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        records, old_shard, new_shard = (Path(scratch) / name for name in ("a.jsonl", "old.tok", "new.tok"))
        for form in FORMS:
            write_records(records, form, arguments.mib)
            runs = [
                (seconds(arguments.old, records, old_shard), seconds(arguments.new, records, new_shard))
                for _ in range(arguments.runs)
            ]
            if not filecmp.cmp(old_shard, new_shard, shallow=False):
                sys.exit(f"{form}: the shards differ")
            best = [[min(run[build][clock] for run in runs) for build in (0, 1)] for clock in (0, 1)]
            cells = [f"{old:.2f} | {new:.2f} | {old / new:.1f}" for old, new in best]
            print(f"| {form} | {' | '.join(cells)} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
