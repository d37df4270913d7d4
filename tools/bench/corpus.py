"""Real text that is at hand wherever PyTorch is: the Python sources of an installed environment."""

import hashlib
import json
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

# Larger files are mostly generated tables, and one of them would fill the validation set.
LARGEST_FILE = 256 << 10


def documents(folders: Sequence[Path], seed: int) -> Iterator[str]:
    """Each distinct source once, in an order that depends only on the files and the seed."""
    paths = sorted(
        f"{parent}/{name}"
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
    )
    random.Random(seed).shuffle(paths)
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


class Corpus:
    """JSON Lines files of whole documents: one that is held out, and as many parts as are asked for."""

    def __init__(self, texts: Iterator[str], folder: Path, validation_size: int, part_size: int) -> None:
        self._texts, self._folder, self._part_size = texts, folder, part_size
        self._parts: list[Path] = []
        self.validation = self._write("validation", validation_size)

    def parts(self, count: int) -> list[Path]:
        while len(self._parts) < count:
            self._parts.append(self._write(f"part-{len(self._parts)}", self._part_size))
        return self._parts[:count]

    def _write(self, name: str, characters: int) -> Path:
        path = self._folder / f"{name}.jsonl"
        with path.open("w") as file:
            for text in self._texts:
                file.write(json.dumps({"text": text}) + "\n")
                characters -= len(text)
                if characters <= 0:
                    return path
        raise ValueError("the sources hold too little text; add --sources, or lower --tokens")
