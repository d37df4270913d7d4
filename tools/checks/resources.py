"""Measures what a run costs in time and memory, and prints PASS or FAIL for each promise.

data           start-up and resident memory with ten times the data, on the CPU
examples       the same with 100,000 and 1,000,000 short examples
formats        tokenizing ten times the records in each format; it needs pyarrow
growth         host and GPU memory over 5,000 steps, with evaluations and saves
save           how long the first two periodic saves of gpt2-124m hold training up
deterministic  the speed of gpt2-124m without and with run.deterministic
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GPT2 = ROOT / "configs/bench/gpt2-124m.yaml"
SMALL = ROOT / "configs/quickstart.yaml"
MIB = 1 << 20


class Run:
    """A `quaver train` that is watched from outside, through its metrics.jsonl and /proc."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self.process = process
        self.folder = folder
        self.step_ends = [time.monotonic()]  # by step; step 0 ends as the process starts
        self._bytes_read = 0

    def wait_for(self, step: int) -> None:
        metrics = self.folder / "run/metrics.jsonl"
        while len(self.step_ends) <= step:
            if self.process.poll() is not None:
                sys.exit(f"FAIL the run ended early:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.001)
            if not metrics.exists():
                continue
            with metrics.open("rb") as file:
                file.seek(self._bytes_read)
                text = file.read()
            text = text[: text.rfind(b"\n") + 1]
            self._bytes_read += len(text)
            self.step_ends += [time.monotonic()] * text.count(b'"grad_norm"')

    def host_mib(self, field: str) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field + ":")) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Quaver:
    def __init__(self, program: Path, settings: list[str], scratch: Path) -> None:
        self.program = program
        self.settings = settings
        self.scratch = scratch

    def command(self, subcommand: str, config: Path, settings: list[str]) -> list[str | Path]:
        options = [word for setting in settings + self.settings for word in ("--set", setting)]
        return [self.program, subcommand, config, "--json", *options]

    @contextlib.contextmanager
    def training(self, config: Path, settings: list[str]) -> Iterator[Run]:
        """A run with an empty token cache, which goes on until the block ends."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name, (Path(name) / "log").open("wb") as log:
            own = [f"run.dir={name}/run", f"data.cache={name}/cache", "train.steps=100000"]
            process = subprocess.Popen(self.command("train", config, own + settings), stdout=log, stderr=log)
            try:
                yield Run(process, Path(name))
            finally:
                process.kill()
                process.wait()


def verdict(holds: bool, text: str) -> bool:
    print("PASS" if holds else "FAIL", text, flush=True)
    return holds


def write_corpus(path: Path, mib: int, line_of: Callable[[str], str] = str) -> Path:
    """Lines of about 500 bytes."""
    chance = random.Random(1)
    words = (ROOT / "docs/architecture.md").read_text().split()
    block = "".join(line_of(" ".join(chance.choices(words, k=90))) + "\n" for _ in range(500)).encode()
    with path.open("wb") as file:
        while file.tell() < mib * MIB:
            file.write(block)
    return path


def check_data(quaver: Quaver) -> bool:
    def corpus(form: str, mib: int) -> Path:
        if form == "text":
            return write_corpus(quaver.scratch / "corpus.txt", mib)
        path = quaver.scratch / "corpus.jsonl"
        if form == "examples":
            return write_corpus(path, mib, lambda text: json.dumps({"prompt": text[:9], "completion": text}))
        write_corpus(path, mib, lambda text: json.dumps({"text": text}))
        if form == "JSON Lines":
            return path
        shard = path.with_suffix(".tok")
        command = [quaver.program, "tokenize", path, "--tokenizer", "bytes", "--out", shard]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return shard

    def measure(form: str, mib: int) -> tuple[float, float]:
        # With fewer ids than a byte has, start-up must read a shard through to check them.
        model = ["run.device=cpu", "model.layers=1", "model.hidden=48", "model.vocab=255"]
        with quaver.training(SMALL, [*model, f"data.train={corpus(form, mib)}"]) as run:
            run.wait_for(1)
            seconds = run.cpu_seconds()
            run.wait_for(50)
            return seconds, run.host_mib("VmHWM")

    holds = True
    for form in ("text", "JSON Lines", "examples", "shard"):
        (seconds, mib), (more_seconds, more_mib) = measure(form, 32), measure(form, 320)
        # The allowances are for noise: a fifth of the time, and 2% of the added data.
        holds &= verdict(
            more_seconds <= 12 * seconds and more_mib - mib <= 0.02 * (320 - 32),
            f"{form}, 32 and 320 MiB: {seconds:.2f} and {more_seconds:.2f} s of CPU time to the end of "
            f"step 1; at most {mib:.1f} and {more_mib:.1f} MiB resident",
        )
    return holds


def user_seconds_and_mib(command: list[str | Path]) -> tuple[float, float]:
    # A child of this process would count its parent's memory as its own peak.
    meter = "import os, sys; usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
    meter += "; print(usage[1], usage[2].ru_utime, usage[2].ru_maxrss)"
    done = subprocess.run([sys.executable, "-S", "-c", meter, *command], capture_output=True, text=True)
    status, seconds, kib = done.stdout.split()[-3:]
    if status != "0":
        sys.exit(f"FAIL {done.stderr}")
    return float(seconds), int(kib) / 1024


def check_examples(quaver: Quaver) -> bool:
    def measure(count: int) -> tuple[float, float]:
        path = quaver.scratch / f"{count}.jsonl"
        with path.open("w") as file:
            file.writelines(f'{{"prompt": "{i}+1=", "completion": "{i + 1}"}}\n' for i in range(count))
        own = [f"data.train={path}", f"data.cache={path}.cache", f"run.dir={path}.run", "run.device=cpu"]
        tiny = ["model.layers=1", "model.hidden=48", "data.sequence=16", "train.batch=1", "train.steps=1"]
        quiet = ["train.eval_every=0", "train.sample_tokens=0"]
        return user_seconds_and_mib(quaver.command("train", SMALL, [*own, *tiny, *quiet]))

    (seconds, mib), (more_seconds, more_mib) = measure(100_000), measure(1_000_000)
    return verdict(
        more_seconds <= 12 * seconds and more_mib <= 12 * mib,
        f"one step on 100,000 and 1,000,000 examples: {seconds:.2f} and {more_seconds:.2f} s of user "
        f"time; at most {mib:.1f} and {more_mib:.1f} MiB resident",
    )


def check_formats(quaver: Quaver) -> bool:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    def measure(name: str, rows: int) -> tuple[float, float]:
        chance = random.Random(1)
        texts = [chance.randbytes(250).hex() for _ in range(rows)]
        table, path = pa.table({"text": texts}), quaver.scratch / name
        with pa.output_stream(path) as file:
            if name.endswith(".parquet"):
                pyarrow.parquet.write_table(table, file)
            elif name.endswith(".arrow"):
                with pa.ipc.new_stream(file, table.schema) as writer:
                    writer.write_table(table, max_chunksize=1000)
            elif name.endswith(".csv"):
                pyarrow.csv.write_csv(table, file)
            elif name.endswith(".json"):
                file.write(json.dumps(table.to_pylist()).encode())
            else:
                file.write("".join(f'{{"text": "{text}"}}\n' for text in texts).encode())
        shard = path.with_suffix(".tok")
        return user_seconds_and_mib(
            [quaver.program, "tokenize", path, "--tokenizer", "bytes", "--out", shard]
        )

    holds = True
    for name in ("a.parquet", "a.arrow", "a.csv", "a.json", "a.jsonl.gz", "a.jsonl.zst"):
        (seconds, mib), (more_seconds, more_mib) = measure(name, 20_000), measure(name, 200_000)
        holds &= verdict(
            more_seconds <= 12 * seconds and more_mib - mib <= 10,
            f"{name}, 10 and 100 MB: {seconds:.2f} and {more_seconds:.2f} s of user time; at most {mib:.1f} "
            f"and {more_mib:.1f} MiB resident",
        )
    return holds


def gpu_mib(pid: int) -> tuple[str, int]:
    """The process's own memory, or the whole card's where a container hides whose it is."""

    def query(option: str) -> list[list[str]]:
        text = subprocess.check_output(["nvidia-smi", option, "--format=csv,noheader,nounits"], text=True)
        return [line.split(", ") for line in text.splitlines()]

    for row in query("--query-compute-apps=pid,used_memory"):
        if row[0] == str(pid) and row[1].isdigit():
            return "the process", int(row[1])
    return "all processes", sum(int(row[0]) for row in query("--query-gpu=memory.used"))


def check_growth(quaver: Quaver) -> bool:
    model = ["run.device=cuda", "model.hidden=256", "model.heads=4", "model.dropout=0.1", "data.sequence=128"]
    data = [f"data.train={write_corpus(quaver.scratch / 'corpus.txt', 16)}", "train.eval_samples=64"]
    steps = range(700, 5701, 1000)  # after three evaluations and saves, and between two of them
    host, gpu = [], []
    with quaver.training(SMALL, [*model, *data, "optimizer.lr=6e-4"]) as run:
        for step in steps:
            run.wait_for(step)
            run.process.send_signal(signal.SIGSTOP)
            host.append(round(run.host_mib("VmRSS"), 1))
            gpu.append(gpu_mib(run.process.pid))
            run.process.send_signal(signal.SIGCONT)
    when = f"at steps {steps[0]}, {steps[1]}, ... {steps[-1]}"
    # Token pages come and go, up to 2 MiB at a time.
    host_holds = verdict(host[-1] - host[0] <= 2, f"host MiB {when}: {host}")
    used = [mib for _, mib in gpu]
    return verdict(used[-1] <= used[0], f"GPU MiB of {gpu[0][0]} {when}: {used}") and host_holds


def check_save(quaver: Quaver) -> bool:
    every = 150
    settings = [f"data.train={write_corpus(quaver.scratch / 'corpus.txt', 4)}", "train.eval_every=0"]
    # Short steps show the pause more exactly; it does not depend on the batch.
    settings += ["run.device=cuda", "train.batch=32", "train.micro_batch=32"]
    writing = []
    with quaver.training(GPT2, [*settings, f"train.checkpoint_every={every}"]) as run:
        for saved in (every, 2 * every):
            step = saved + 1
            run.wait_for(step)
            while not (run.folder / f"run/checkpoints/step-{saved}").exists():
                step += 1
                run.wait_for(step)
            writing.append(run.step_ends[saved : step + 1])
        before = run.step_ends[every // 2 : every + 1]
    usual = (before[-1] - before[0]) / (len(before) - 1)
    holds = True
    for number, ends in enumerate(writing, 1):
        lost = ends[-1] - ends[0] - usual * (len(ends) - 1)
        pause = ends[1] - ends[0] - usual
        holds &= verdict(
            max(pause, lost) < 0.5,
            f"save {number}: a pause of {pause:.3f} s, and {lost:.3f} s lost in all during the "
            f"{ends[-1] - ends[0]:.1f} s until it was on disk; a step takes {usual:.3f} s",
        )
    return holds


def check_deterministic(quaver: Quaver) -> bool:
    speeds = []
    for choice in ("false", "true"):
        command = quaver.command("bench", GPT2, ["run.device=cuda", f"run.deterministic={choice}"])
        speeds.append(json.loads(subprocess.check_output([*command, "--steps", "5"]))["tokens_per_s"])
    free, deterministic = speeds
    print(
        f"gpt2-124m: {free:.0f} tokens/s, and {deterministic:.0f} with run.deterministic: "
        f"{1 - deterministic / free:.1%} fewer"
    )
    return True


def main() -> int:
    checks = {
        "data": check_data,
        "examples": check_examples,
        "formats": check_formats,
        "growth": check_growth,
        "save": check_save,
        "deterministic": check_deterministic,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--quaver", type=Path, default=ROOT / "build/quaver", help="the executable")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    arguments = parser.parse_args()
    # So that `timeout` or a scheduler ends the run under test too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("FAIL terminated"))
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if checks[arguments.check](Quaver(arguments.quaver, arguments.set, Path(scratch))) else 1


if __name__ == "__main__":
    sys.exit(main())
