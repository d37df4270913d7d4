#!/usr/bin/env python3
"""Times Quaver and a PyTorch BF16 baseline, one after the other, and prints the table.

    tools/bench/compare.py                                  the workloads of configs/bench
    tools/bench/compare.py llama-1b --runs fp8,bf16,torch   Quaver without FP8 too
    tools/bench/compare.py real --text FOLDER               the real jobs: examples, LoRA, dropout and more
    tools/bench/compare.py families                         newer families, beside their `transformers` models
    tools/bench/compare.py --runs fp8,train                 `quaver train` on Python sources, beside `bench`
    tools/bench/compare.py sequence micro-batch --runs fp8  the two sweeps of gpt2-124m, Quaver alone

A name is a group or one of its cases, such as llama-1b-lora or sequence-4096. The exit status is 1 if a run
fails; one that does not fit in memory has not failed.
"""

import argparse
import math
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from corpus import documents, part_of, write_documents
from records import ROOT, Record, Results, run_json, set_options, sweep_parser
from shapes import Shape, read_shape
from tables import ENGINES, speed_tables
from train_speed import time_training

CONFIGS = ROOT / "configs/bench"
# PyTorch keeps more for backward than Quaver does, so the configs' own micro-batches do not all fit.
TORCH_MICRO_BATCH = {
    "gpt2-124m": 64,
    "gpt2-1.5b": 8,
    "llama-1b": 8,
    "bert-large": 64,
    "t5-base": 64,
    "qwen3-0.6b": 8,
    "gemma3-1b": 8,
    "modernbert-base": 64,
}
FAMILIES = ("qwen3-0.6b", "gemma3-1b", "modernbert-base")
SWEEP_STEP, SWEEP_PASS = 131072, 65536  # tokens
JOBS = ("workload", "families", "real")
TEXT_CHARACTERS = 16_000_000


@dataclass(frozen=True)
class Case:
    group: str  # one of JOBS, or its sweep
    config: Path
    settings: tuple[str, ...] = ()
    examples: bool = False  # it reads the text's examples, in place of random tokens
    in_torch: bool = True  # the PyTorch baseline has these settings


def sweep_case(group: str, sequence: int, micro_batch: int) -> Case:
    sizes = {
        "data.sequence": sequence,
        "train.batch": SWEEP_STEP // sequence,
        "train.micro_batch": micro_batch,
    }
    return Case(group, CONFIGS / "gpt2-124m.yaml", tuple(f"{key}={size}" for key, size in sizes.items()))


def llama_case(*settings: str, batch: int = 32, examples: bool = False, in_torch: bool = False) -> Case:
    return Case("real", CONFIGS / "llama-1b.yaml", (f"train.batch={batch}", *settings), examples, in_torch)


DROPOUT = ("model.dropout=0.1", "model.attention_dropout=0.1")
LORA = ("lora.rank=16", "fp8.head=false")
LLAMA_3_8B = (
    "model.layers=32",
    "model.hidden=4096",
    "model.ffn=14336",
    "model.tied=false",
    "precision.parameters=bf16",
    "data.sequence=4096",
    "train.micro_batch=auto",
)

CASES = {
    **{
        path.stem: Case("families" if path.stem in FAMILIES else "workload", path)
        for path in sorted(CONFIGS.glob("*.yaml"))
        if path.stem != "race"
    },
    "examples": llama_case(batch=64, examples=True),
    "examples-lora": llama_case(*LORA, batch=64, examples=True),
    "gemma3-1b-examples": Case(
        "real", CONFIGS / "gemma3-1b.yaml", ("train.batch=64",), examples=True, in_torch=False
    ),
    "llama-1b-lora": llama_case(*LORA, in_torch=True),
    "llama-8b-lora": llama_case(*LORA, *LLAMA_3_8B, batch=8),
    "gpt2-124m-dropout": Case("real", CONFIGS / "gpt2-124m.yaml", ("train.batch=128", *DROPOUT)),
    **{
        f"{name}-dropout": Case("real", CONFIGS / f"{name}.yaml", DROPOUT)
        for name in ("bert-large", "t5-base")
    },
    "llama-1b-isolate": llama_case("data.isolate=true"),
    "llama-1b-2000": llama_case("data.sequence=2000", in_torch=True),
    "llama-1b-32768": llama_case("data.sequence=32768", "train.micro_batch=1", batch=1),
    **{f"llama-1b-{recipe}": llama_case(f"fp8.recipe={recipe}") for recipe in ("current", "blockwise")},
    **{f"sequence-{n}": sweep_case("sequence", n, SWEEP_PASS // n) for n in (512, 1024, 2048, 4096, 8192)},
    **{f"micro-batch-{n}": sweep_case("micro-batch", 1024, n) for n in (1, 4, 16, 64, 128)},
}


def run_quaver(case: Case, settings: list[str], args: argparse.Namespace) -> Record:
    options = ["--json", "--steps", str(args.steps), *["--profile"] * args.profile, *set_options(settings)]
    if case.examples:
        data = [f"data.train={part_of(args.text, 'examples')}", f"data.tokenizer={args.tokenizer}"]
        options += ["--data", *set_options(data)]
    result = run_json([args.quaver, "bench", case.config, *options], args.timeout)
    if "not enough memory" not in result.get("error", ""):
        return result
    if case.group in ("workload", "families") and "train.micro_batch=auto" not in settings:
        return run_quaver(case, [*settings, "train.micro_batch=auto"], args)
    return {"does_not_fit": result["error"]}


def run_torch(case: Case, settings: list[str], args: argparse.Namespace) -> Record:
    script = Path(__file__).with_name("torch_bench.py")
    options = ["--steps", str(args.steps), *set_options(settings)]
    result = run_json([sys.executable, script, case.config, *options], args.timeout)
    if case.group != "families" or "error" in result:
        return result
    if "does_not_fit" in result and result["micro_batch"] % 2 == 0:
        return run_torch(case, [*settings, f"train.micro_batch={result['micro_batch'] // 2}"], args)
    plan = run_json([args.quaver, "plan", case.config, "--json", *set_options(settings)], args.timeout)
    if "error" in plan:
        return plan
    if plan["parameters"] != result["parameters"]:
        return {
            "error": f"the baseline has {result['parameters']} parameters, and Quaver {plan['parameters']}"
        }
    return result


def run_training(case: Case, shape: Shape, settings: list[str], args: argparse.Namespace) -> Record:
    tokenizer = shape.family if shape.family in ("bert", "t5") else "gpt2"
    with tempfile.TemporaryDirectory(prefix="quaver-text-") as name:
        text = Path(name) / "text.jsonl"
        if not write_documents(text, documents([args.sources]), args.characters):
            return {"error": f"{args.sources} has fewer than {args.characters} characters of Python"}
        data = [f"data.train={text}", "data.validation_fraction=0.01", f"data.cache={name}/shards"]
        data.append(f"data.tokenizer={args.tokenizers / tokenizer if args.tokenizers else 'bytes'}")
        result = time_training(args.quaver, case.config, [*data, *settings], args.steps, args.timeout)
    return (
        result if "error" in result else result | {"tokens_per_s": shape.tokens_per_step / result["step_s"]}
    )


def run(name: str, engine: str, args: argparse.Namespace) -> Record:
    case = CASES[name]
    settings = [*case.settings, *args.set, *(["fp8.enabled=false"] if engine == "bf16" else [])]
    shape = read_shape(case.config, settings)
    start = time.monotonic()
    if engine == "torch":
        if case.group in JOBS:
            most = TORCH_MICRO_BATCH.get(case.config.stem, 1)
            settings.append(f"train.micro_batch={math.gcd(most, shape.batch)}")
        result = run_torch(case, settings, args)
    elif engine == "train":
        result = run_training(case, shape, settings, args)
    else:
        result = run_quaver(case, settings, args)
    return {
        "id": f"{name}:{engine}",
        "case": name,
        "group": case.group,
        "engine": engine,
        "settings": settings,
        "sequence": shape.sequence,
        "batch": shape.batch,
        "seconds": round(time.monotonic() - start, 1),
        **result,
    }


def main() -> int:
    parser = sweep_parser(__doc__, "compare.json", needs_text=False)
    parser.add_argument("names", nargs="*", metavar="NAME", default=["workload"], help=", ".join(CASES))
    parser.add_argument(
        "--runs", default="fp8,torch", help=f"some of {','.join(ENGINES)}; default %(default)s"
    )
    parser.add_argument("--steps", type=int, help="steps to time; default 5, or 3 if there are only sweeps")
    parser.add_argument("--profile", action="store_true", help="keeps Quaver's time by op in the results")
    training = parser.add_argument_group("the run `train`")
    training.add_argument("--tokenizers", type=Path, help="a folder with gpt2/, bert/ and t5/; default bytes")
    training.add_argument(
        "--sources", type=Path, default=sysconfig.get_path("purelib"), help="a folder of Python"
    )
    training.add_argument("--characters", type=int, default=TEXT_CHARACTERS, help="how much of it to read")
    args = parser.parse_intermixed_args()
    engines = args.runs.split(",")
    if unknown := set(engines) - set(ENGINES):
        parser.error(f"no run is named {', '.join(sorted(unknown))}; there are {', '.join(ENGINES)}")
    chosen: list[str] = []
    for wanted in args.names:
        names = [name for name, case in CASES.items() if wanted in (name, case.group)]
        if not names:
            parser.error(f"nothing is named {wanted}; there are {', '.join(CASES)}")
        chosen += [name for name in names if name not in chosen]
    if not args.text and any(CASES[name].examples for name in chosen):
        parser.error("the examples need --text")
    args.steps = args.steps or (5 if any(CASES[name].group in JOBS for name in chosen) else 3)

    results = Results(args.out)
    for name in chosen:
        for engine in engines:
            if (engine == "torch" and not CASES[name].in_torch) or (
                engine == "train" and CASES[name].examples
            ):
                continue
            record = run(name, engine, args)
            speed = f"{record['tokens_per_s']:,.0f} tokens/s" if "tokens_per_s" in record else "does not fit"
            results.add(record, f"{speed}, after {record['seconds']} s")
    print("\n\n".join(speed_tables(results.records).values()))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
