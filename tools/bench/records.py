"""Runs the commands of a sweep, and keeps a JSON record of each run."""

import argparse
import json
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

# One run. Its "id" is unique in a sweep, and it has an "error" if it failed.
Record = dict[str, Any]


def sweep_parser(description: str | None, out: str, needs_text: bool = True) -> argparse.ArgumentParser:
    """A parser with the options that every sweep takes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quaver", default=str(ROOT / "build/quaver"), help="the executable")
    parser.add_argument(
        "--out", type=Path, default=Path(out), help="the results; earlier runs in it are kept"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for every Quaver run"
    )
    parser.add_argument("--text", type=Path, required=needs_text, help="a folder that corpus.py has filled")
    parser.add_argument(
        "--tokenizer", default="openai-community/gpt2", help="GPT-2's; a hub name or a folder"
    )
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="gives up on a run after this long")
    return parser


def set_options(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


def run_json(command: Sequence[str | Path], timeout: float | None = None) -> Record:
    """The JSON object on a command's last line of output, or else {"error": why}."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired:
        return {"error": f"no result in {timeout:g} seconds"}
    except OSError as error:
        return {"error": str(error)}
    if done.returncode != 0:
        return {"error": f"exit status {done.returncode}: {done.stderr.strip()[-2000:]}"}
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        return {"error": f"the output is not JSON: {done.stdout[-200:]!r}"}


def train(config: Path, folder: Path, settings: Sequence[str], args: argparse.Namespace) -> Record:
    """What `quaver train --json` says of a run that ends with a validation loss, and the run's totals."""
    options = set_options([*settings, *args.set, f"run.dir={folder}"])
    result = run_json([args.quaver, "train", config, "--json", *options], args.timeout)
    if "error" in result:
        return result
    if not result["finished"] or result["val_loss"] is None:
        return {"error": f"there is no final validation loss at step {result['step']}"}
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    last = next(line for line in reversed(lines) if "elapsed_s" in line)
    if last["epoch"] > 1:
        return {"error": f"there is too little text: it was read {last['epoch']:.2f} times"}
    del result["run"]
    return result | {key: last[key] for key in ("tokens", "elapsed_s", "epoch")}


def load(paths: Iterable[Path]) -> list[Record]:
    """The records of these files. A run replaces an earlier one with its id, unless only it failed."""
    return latest(record for path in paths for record in json.loads(path.read_text()))


def latest(records: Iterable[Record]) -> list[Record]:
    by_id: dict[str, Record] = {}
    for record in records:
        if "error" not in record or "error" in by_id.get(record["id"], record):
            by_id[record["id"]] = record
    return list(by_id.values())


class Results:
    """A JSON file of records that is whole, and up to date, after every run."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.records = load([path]) if path.exists() else []
        self.failures = 0
        self._lock = threading.Lock()

    def add(self, record: Record, summary: str) -> None:
        with self._lock:
            self.records = latest([*self.records, record])
            self.failures += "error" in record
            draft = self.path.with_name(self.path.name + ".writing")
            draft.write_text("[\n" + ",\n".join(map(json.dumps, self.records)) + "\n]\n")
            draft.replace(self.path)
            print(f"{record['id']}: {record.get('error', summary)}", file=sys.stderr, flush=True)
