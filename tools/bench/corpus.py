#!/usr/bin/env python3
"""Real text that is at hand wherever PyTorch is: the Python sources of an installed environment.

    tools/bench/corpus.py FOLDER

writes the JSON Lines that race.py, convergence.py and compare.py read with --text FOLDER.
"""

import argparse
import hashlib
import json
import os
import random
import sysconfig
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

# Larger files are mostly generated tables, and one of them would fill the validation set.
LARGEST_FILE = 128 << 10
CHARACTERS = {"validation": 2.3e6, "trunk": 64e6, "train": float("inf")}
EXAMPLES, LONGEST_EXAMPLE = 8192, 4000


def documents(folders: Sequence[Path]) -> Iterator[str]:
    """Each distinct source once, in an order that depends only on the files."""
    paths = sorted(
        f"{parent}/{name}"
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
    )
    random.Random(0).shuffle(paths)
    seen = set()
    for path in map(Path, paths):
        try:
            data = path.read_bytes() if path.stat().st_size <= LARGEST_FILE else b""
            text = data.decode()
        except (OSError, UnicodeDecodeError):
            continue
        digest = hashlib.sha256(data).digest()
        if text.strip() and "\0" not in text and digest not in seen:
            seen.add(digest)
            yield text


def write_documents(path: Path, texts: Iterator[str], characters: float) -> bool:
    """Whole documents, until they have that many characters. Returns whether there were enough."""
    with path.open("w") as file:
        for text in texts:
            file.write(json.dumps({"text": text}) + "\n")
            characters -= len(text)
            if characters <= 0:
                return True
    return False


def write_examples(path: Path, texts: Iterator[str]) -> None:
    """The starts of documents as prompts and answers, about as uneven in length as a chat data set's."""
    lengths = random.Random(0)
    with path.open("w") as file:
        for text in islice((text for text in texts if len(text) >= LONGEST_EXAMPLE), EXAMPLES):
            end = min(30 + int(lengths.lognormvariate(6.8, 0.9)), LONGEST_EXAMPLE)
            file.write(json.dumps({"prompt": text[: end // 3], "completion": text[end // 3 : end]}) + "\n")


def part_of(folder: Path, name: str, tokenized: bool = True) -> Path:
    """A part of the text in a folder: its shard of GPT-2's tokens if it has one, or else its JSON Lines."""
    shard = folder / f"{name}.tok"
    return (shard if tokenized and shard.exists() else shard.with_suffix(".jsonl")).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sources", type=Path, action="append", help="a folder of Python; repeatable")
    args = parser.parse_args()
    sources = args.sources or [Path(sysconfig.get_path("purelib"))]
    args.folder.mkdir(parents=True, exist_ok=True)
    write_examples(args.folder / "examples.jsonl", documents(sources))
    texts = documents(sources)
    for name, characters in CHARACTERS.items():
        write_documents(args.folder / f"{name}.jsonl", texts, characters)


if __name__ == "__main__":
    main()
