"""Times `quaver train` on real text from outside, by when its steps reach metrics.jsonl."""

import json
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from records import Record, set_options

WARM_UP_STEPS = 2  # as in `quaver bench`


def watch(process: subprocess.Popen[bytes], metrics: Path, count: int, timeout: float | None) -> list[Record]:
    """The first `count` steps, each with the time at which it was seen; fewer if the run or the time ends."""
    steps: list[Record] = []
    start = time.monotonic()
    while (
        len(steps) < count and process.poll() is None and time.monotonic() - start < (timeout or float("inf"))
    ):
        time.sleep(0.001)
        lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        steps += [json.loads(line) | {"seen": time.monotonic()} for line in lines[len(steps) :]]
    return steps[:count]


def time_training(
    quaver: str, config: Path, settings: list[str], steps: int, timeout: float | None
) -> Record:
    """The median step, with all that the trainer does between steps. The run is killed before it saves."""
    with tempfile.TemporaryDirectory(prefix="quaver-train-") as name:
        folder, log = Path(name) / "run", Path(name) / "log"
        own = [f"run.dir={folder}", "train.steps=100000", "train.eval_every=0", "train.checkpoint_every=0"]
        command = [quaver, "train", str(config), *set_options([*own, *settings])]
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                seen = watch(process, folder / "metrics.jsonl", WARM_UP_STEPS + steps, timeout)
            finally:
                process.kill()
        if len(seen) < WARM_UP_STEPS + steps:
            return {"error": f"only {len(seen)} steps: {log.read_text().strip()[-2000:]}"}
    ends = [step["seen"] for step in seen[WARM_UP_STEPS - 1 :]]
    return {
        "step_s": statistics.median(later - earlier for earlier, later in pairwise(ends)),
        "steps": steps,
        "losses": [step["loss"] for step in seen],
    }
