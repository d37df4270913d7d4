"""Checks that two executables train alike, bit for bit.

    python3 tools/checks/compare_builds.py OLD NEW [NAME...]

Each case trains a tiny model for a few steps on the CPU. The last checkpoint's tensors, the metrics, the
recorded scales and the resolved config must be the same, but for times and for fields and keys that only
NEW writes. A change in the memory or traffic that `plan --json` gives is reported, and is no failure.
A NAME may be a shell pattern. OLD's results are kept, so a second call runs only NEW.

If OLD is the first release, which always pads, NEW is told to pad too, and a case whose wrong result has been
corrected since must differ. It is listed with the reason.
"""

import argparse
import fnmatch
import hashlib
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CONFIG = """\
run: {device: cpu, dir: run}
data: {train: corpus.txt, sequence: 16, cache: cache, validation_fraction: 0.05}
train: {steps: 4, batch: 4, micro_batch: 1, eval_every: 2, eval_samples: 2, checkpoint_every: 0}
optimizer: {lr: 1.0e-2, warmup: 2}
fp8: {amax_history_len: 2}
"""
TINY = "model.layers=2 model.hidden=32 model.heads=2 model.ffn=64"
TIMES = {"tokens_per_s", "elapsed_s", "mfu"}
PLANNED = ("peak_bytes", "parts", "checkpoint_bytes", "micro_batch", "wire_bytes")
MOST_LINES = 6

Facts = dict[str, Any]


@dataclass(frozen=True)
class Case:
    settings: str
    ranks: int = 1
    resumes: bool = False  # stops after step 2, and goes on in another process
    tunes: bool = False  # starts from the export of a run with these settings, with LoRA
    trains: bool = True
    shape: str = TINY
    corrected: str = ""  # what the first release got wrong


LLAMA = "model.family=llama"
DROPOUT = "model.dropout=0.1 model.attention_dropout=0.1 model.activation_dropout=0.1 model.drop_path=0.1"
LORA = "lora.rank=4 lora.dropout=0.1"
WIDE = "fp8.enabled=false"
EXAMPLES = "data.train=examples.jsonl data.validation_fraction=0.2 train.micro_batch=2"
KEEP_PADDING = "train.keep_padding=true"
CASES = {
    "gpt": Case("model.family=gpt"),
    "bert": Case("model.family=bert"),
    "t5": Case("model.family=t5 model.layers=1"),
    "t5-v1.0": Case("model.family=t5 model.version=v1.0 model.layers=1"),
    "llama": Case(f"{LLAMA} model.kv_heads=1"),
    "internlm": Case("model.family=internlm"),
    "qwen2": Case("model.family=qwen2 model.tied=true"),
    "layer-options": Case(
        "model.residual_post_norm=true model.fuse_qkv_params=true model.gated=true model.ffn=40 "
        "data.isolate=true data.delimiter=10 train.head_chunk=8 fp8.first_wide_layers=1"
    ),
    "recipe-current": Case(f"{LLAMA} fp8.recipe=current"),
    "recipe-blockwise": Case(f"{LLAMA} fp8.recipe=blockwise"),
    "recipe-options": Case("fp8.format=e4m3 fp8.margin=1 fp8.interval=2 fp8.calibrate=false fp8.head=false"),
    "fp32": Case(f"{WIDE} precision.dtype=fp32 optimizer.schedule=wsd optimizer.decay_steps=2"),
    "bf16": Case(f"{WIDE} {LLAMA} precision.parameters=bf16 optimizer.schedule=linear"),
    "fp16": Case(f"{WIDE} precision.dtype=fp16"),
    "level-O1": Case("optimizer.level=O1"),
    "level-O2": Case(f"{LLAMA} optimizer.level=O2"),
    "level-O3": Case(f"{LLAMA} optimizer.level=O3 fp8.stored_transposes=1"),
    "frozen": Case("model.freeze=layers.0.*", resumes=True),
    "lora": Case(f"{LLAMA} {LORA}", resumes=True),
    "lora-imported": Case(
        "model.family=gpt",
        tunes=True,
        corrected="frozen weights were scaled by the amax of the random weights that they replaced",
    ),
    "lora-imported-bf16": Case(f"model.family=gpt {WIDE}", tunes=True),
    "examples": Case(f"{LLAMA} {DROPOUT} {EXAMPLES}"),
    "examples-t5": Case(f"model.family=t5 model.layers=1 {EXAMPLES} parallel.zero=2", ranks=2),
    "documents-bert": Case("model.family=bert data.pack=false data.delimiter=10"),
    "dropout": Case(DROPOUT),
    "recompute-selective": Case(f"{DROPOUT} model.family=bert train.recompute=selective"),
    "recompute-full": Case(f"{DROPOUT} model.family=t5 model.layers=1 train.recompute=full"),
    "resume": Case(f"{DROPOUT} optimizer.level=O2", resumes=True),
    "zero-0": Case("parallel.zero=0", ranks=2),
    "zero-1": Case(f"{DROPOUT} parallel.zero=1 optimizer.level=O2 parallel.bucket=4096", 2, resumes=True),
    "zero-2": Case(f"{LLAMA} parallel.zero=2 optimizer.level=O1", ranks=2),
    "zero-3": Case(f"{LLAMA} parallel.zero=3 optimizer.level=O3", ranks=2),
    "zero-3-lora": Case(f"{LLAMA} {LORA} parallel.zero=3", ranks=2),
    "tensor": Case(f"{DROPOUT} parallel.tensor=2", ranks=2, resumes=True),
    "tensor-lora": Case(f"{LORA} model.family=t5 model.layers=1 parallel.tensor=2 fp8.recipe=current", 2),
    "tensor-zero": Case(f"{LLAMA} parallel.tensor=2 optimizer.level=O2", ranks=4),
    "plan-124m": Case(
        "data.train=null data.sequence=1024 train.batch=32 train.micro_batch=32", trains=False, shape=""
    ),
    "plan-7b": Case(
        f"{LLAMA} data.train=null data.sequence=2048 optimizer.level=O3 train.recompute=selective",
        trains=False,
        shape="model.layers=32 model.hidden=4096 model.heads=32",
    ),
}

# Naming the transports saves probing for others.
ENVIRONMENT = {
    "QUAVER_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np"]


class RunFailed(Exception):
    pass


def corpus() -> str:
    words = ["the", "quick", "note", "rests", "on", "a", "stave", "and", "sings", "twice.\n"]
    return " ".join(random.Random(1).choices(words, k=400))


def examples() -> str:
    answers = [{"prompt": f"{count}:", "completion": "la" * (1 + count % 5)} for count in range(20)]
    return "".join(json.dumps(answer) + "\n" for answer in answers)


def execute(command: list[str], settings: str, folder: Path) -> str:
    options = [word for setting in settings.split() for word in ("--set", setting)]
    done = subprocess.run(
        command + options, cwd=folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RunFailed(f"{' '.join(command + options)}: status {done.returncode}\n{done.stderr[-2000:]}")
    return done.stdout


def tensor_facts(checkpoint: Path) -> Facts:
    """Type, shape and a digest for each logical tensor, whichever files and pieces hold it."""
    pieces: dict[str, list[tuple[int, int, str, list[int], bytes]]] = defaultdict(list)
    for path in sorted(checkpoint.glob("*.safetensors")):
        content = path.read_bytes()
        start = 8 + struct.unpack_from("<Q", content)[0]
        for key, entry in json.loads(content[8:start]).items():
            if key == "__metadata__":
                continue
            name, _, place = key.partition("@")
            row, column = map(int, (place or "0,0").split(","))
            first, end = entry["data_offsets"]
            values = content[start + first : start + end]
            pieces[name].append((column, row, entry["dtype"], entry["shape"], values))
    facts: Facts = {}
    for name, parts in pieces.items():
        rows: dict[int, bytes] = defaultdict(bytes)
        for _, first_row, _, shape, values in sorted(parts):
            count = shape[0] if shape else 1
            width = len(values) // max(count, 1)
            for index in range(count):
                rows[first_row + index] += values[index * width : (index + 1) * width]
        whole = b"".join(rows[index] for index in sorted(rows))
        digest = hashlib.sha256(whole).hexdigest()[:16]
        facts[f"tensor {name}"] = f"{parts[0][2]}, {len(rows)} rows, {len(whole)} bytes, {digest}"
    return facts


def record_facts(run: Path) -> Facts:
    facts: Facts = {}
    for line in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
        facts |= {f"step {line['step']} {key}": value for key, value in line.items() if key not in TIMES}
    scales = run / "scales.jsonl"
    for line in map(json.loads, scales.read_text().splitlines() if scales.exists() else []):
        for tensor in line["tensors"]:
            facts |= {f"step {line['step']} {tensor['name']} {key}": value for key, value in tensor.items()}
    return facts


def config_facts(file: Path, folder: Path) -> Facts:
    """A run's config has a line for each section and for each key, and its lists are on one line."""
    facts: Facts = {}
    section = ""
    for line in file.read_text().replace(str(folder), ".").splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if not line.startswith(" "):
            section = key
            continue
        try:
            facts[f"key {section}.{key}"] = json.loads(value)  # a number may be spelled another way
        except ValueError:
            facts[f"key {section}.{key}"] = value
    return facts


def always_pads(quaver: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="quaver-compare-") as name:
        (Path(name) / "case.yaml").write_text(CONFIG)
        try:
            execute([str(quaver), "plan", "case.yaml"], f"{TINY} data.train=null {KEEP_PADDING}", Path(name))
        except RunFailed:
            return True
    return False


def run_case(quaver: Path, case: Case, extra: str = "") -> dict[str, Facts]:
    with tempfile.TemporaryDirectory(prefix="quaver-compare-") as name:
        folder = Path(name).resolve()
        (folder / "corpus.txt").write_text(corpus())
        (folder / "examples.jsonl").write_text(examples())
        (folder / "case.yaml").write_text(CONFIG)
        launcher = [*MPIRUN, str(case.ranks)] if case.ranks > 1 else []
        train = [*launcher, str(quaver), "train", "case.yaml"]
        settings = f"{case.shape} {case.settings} {extra}"
        if case.tunes:
            execute(train, f"{settings} run.dir=base train.steps=1", folder)
            execute([str(quaver), "export", "base", "--out", "model"], "", folder)
            settings = f"model.from=model {LORA} {case.settings} {extra}"

        planning = [str(quaver), "plan", "case.yaml", "--json", "--ranks", str(case.ranks)]
        plan = json.loads(execute(planning, f"{settings} run.device=auto", folder))
        results = {"planned": {key: plan[key] for key in PLANNED}, "exact": {}}
        if case.trains:
            if case.resumes:
                execute(train, f"{settings} train.stop_at=2", folder)
            execute(train, settings, folder)
            run = folder / "run"
            tensors = tensor_facts(run / "checkpoints" / "step-4")
            if not tensors:
                raise RunFailed(f"{quaver} left no checkpoint of step 4")
            results["exact"] = tensors | record_facts(run) | config_facts(run / "config.yaml", folder)
        return results


def kept_results(quaver: Path, name: str, keep: Path) -> dict[str, Facts]:
    file = keep / f"{name}.json"
    if not file.exists():
        keep.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(run_case(quaver, CASES[name])))
        partial.replace(file)
    return json.loads(file.read_text())


def differences(old: Facts, new: Facts) -> list[str]:
    names = [*old, *(name for name in new if name.startswith("tensor ") and name not in old)]
    return [
        f"{name}: was {old.get(name, 'absent')}, now {new.get(name, 'absent')}"
        for name in names
        if name not in old or name not in new or old[name] != new[name]
    ]


def compare(name: str, old: dict[str, Facts], new: dict[str, Facts], corrected: str = "") -> bool:
    found = differences(old["exact"], new["exact"])
    if corrected:
        print(f"{'fixed' if found else 'FAIL '} {name}: {len(found)} differences; in OLD, {corrected}")
        return bool(found)
    if found:
        print(f"FAIL  {name}: {len(found)} differences")
    else:
        print(f"same  {name}: {len(old['exact'])} values" if old["exact"] else f"plan  {name}")
    # The earliest figure that differs says more than the tensors, which all follow it.
    for line in sorted(found, key=lambda text: text.startswith("tensor "))[:MOST_LINES]:
        print(f"        {line}")
    for line in differences(old["planned"], new["planned"]):
        print(f"        plan changed, {line}")
    return not found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"The cases: {' '.join(CASES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("names", nargs="*", default=["*"], metavar="NAME")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser.add_argument("--keep", type=Path, default=cache / "quaver" / "builds", help="for OLD's results")
    arguments = parser.parse_args()
    for path in (arguments.old, arguments.new):
        if not path.is_file():
            parser.error(f"{path}: no such file")
    for pattern in arguments.names:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"no case is named {pattern}; --help lists them")
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.names)]

    # Results are kept for one executable and one version of this script.
    key = hashlib.sha256(arguments.old.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:16]
    first_release = always_pads(arguments.old.resolve()) and not always_pads(arguments.new.resolve())
    if first_release:
        print(f"OLD always pads, so NEW runs with {KEEP_PADDING}.")
    corrected = {name: CASES[name].corrected for name in names if first_release and CASES[name].corrected}
    failed = []
    for name in names:
        try:
            old = kept_results(arguments.old.resolve(), name, arguments.keep / key)
            new = run_case(arguments.new.resolve(), CASES[name], KEEP_PADDING if first_release else "")
            same = compare(name, old, new, corrected.get(name, ""))
        except RunFailed as failure:
            print(f"FAIL  {name}: {failure}")
            same = False
        sys.stdout.flush()
        if not same:
            failed.append(name)
    print(f"{len(set(names) - {*failed, *corrected})} of {len(names)} cases match.")
    if fixed := [name for name in corrected if name not in failed]:
        print("Corrected on purpose:", *fixed)
    if failed:
        print("Failed:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
