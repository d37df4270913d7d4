#!/usr/bin/env python3
"""Trains the same model on the same text in BF16 and in FP8, and compares the final validation losses.

    tools/bench/convergence.py --tokenizers FOLDER [NAME...]     about 124M parameters, 50M tokens
    tools/bench/convergence.py --size small --jobs 4 [NAME...]   about 5M parameters, 15M bytes

A name is a model, for its usual runs, or MODEL:RUN,RUN as in gpt:current,blockwise. With none, all run.
The text is the Python sources of this environment, seen once. The exit status is 1 if a run fails.
"""

import argparse
import json
import math
import shutil
import statistics
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpus import Corpus, documents
from records import Record, Results, run_json, set_options, sweep_parser
from tables import convergence_table

VARIANTS = {
    "bf16": ["fp8.enabled=false", "optimizer.level=O0"],
    "bf16-seed2": ["fp8.enabled=false", "optimizer.level=O0", "run.seed=2"],
    **{recipe: [f"fp8.recipe={recipe}"] for recipe in ("delayed", "current", "blockwise")},
    "delayed-seed2": ["fp8.recipe=delayed", "run.seed=2"],
    **{level: [f"optimizer.level={level}"] for level in ("O1", "O2", "O3")},
    # The precision settings of configs/bench/internlm-7b.yaml, with its 4096 tokens a pass at sequence 1024.
    "as-7b": ["optimizer.level=O3", "fp8.fast_accumulation=[true,true,true]", "train.micro_batch=4"],
}
EVALUATIONS = 10
TOKENS_PER_EVALUATED_TOKEN = 128


@dataclass(frozen=True)
class Comparison:
    model: dict[str, Any]
    tokenizer: str  # bytes, or a folder under --tokenizers
    sequence: int
    batch: int
    lr: float
    variants: tuple[str, ...]


def full(tokenizer: str, sequence: int, lr: float, *extra: str, **model: Any) -> Comparison:
    shape = {"layers": 12, "hidden": 768, "heads": 12}
    return Comparison(shape | model, tokenizer, sequence, 32768 // sequence, lr, ("bf16", "delayed", *extra))


def small(sequence: int, lr: float, *extra: str, **model: Any) -> Comparison:
    shape = {"layers": 6, "hidden": 256, "heads": 4}
    variants = ("bf16", "bf16-seed2", "delayed", *extra)
    return Comparison(shape | model, "bytes", sequence, 16384 // sequence, lr, variants)


# The rates are about half the usual ones: runs that differ only in rounding then stay on the same path.
SIZES = {
    "full": {
        "gpt": full("gpt2", 1024, 3e-4, "current", "blockwise", family="gpt"),
        "llama": full("gpt2", 1024, 4e-4, "as-7b", family="llama", kv_heads=4, ffn=2304, tied=True),
        "bert": full("bert", 128, 1.5e-4, family="bert"),
        "t5": full("t5", 512, 4e-4, family="t5", layers=7, hidden=640, heads=10, ffn=1792, vocab=32128),
    },
    "small": {
        "gpt": small(256, 1e-3, "current", "blockwise", family="gpt"),
        "llama": small(256, 1e-3, "O1", "O2", "O3", family="llama", kv_heads=2, ffn=768),
        "internlm": small(256, 1e-3, family="internlm", ffn=768),
        "qwen2": small(256, 1e-3, family="qwen2", kv_heads=2, ffn=768, tied=True),
        "bert": small(128, 4e-4, family="bert"),
        "t5": small(256, 1e-3, family="t5", layers=3, ffn=640),
        "t5-v1.0": small(256, 1e-3, family="t5", version="v1.0", layers=3, ffn=1024),
    },
}
TOKENS = {"full": 50_000_000, "small": 15_000_000}


def select(names: list[str], comparisons: dict[str, Comparison]) -> dict[str, list[str]]:
    """The variants to run, by model."""
    chosen: dict[str, list[str]] = {}
    for name in names or comparisons:
        model, _, listed = name.partition(":")
        if model not in comparisons:
            raise ValueError(f"no model is named {model}; there are {', '.join(comparisons)}")
        for variant in listed.split(",") if listed else comparisons[model].variants:
            if variant not in VARIANTS:
                raise ValueError(f"no run is named {variant}; there are {', '.join(VARIANTS)}")
            if variant not in chosen.setdefault(model, []):
                chosen[model].append(variant)
    return chosen


def config_of(comparison: Comparison, args: argparse.Namespace) -> dict[str, Any]:
    batch = args.batch or comparison.batch
    steps = math.ceil(args.tokens / (batch * comparison.sequence))
    tokenizer = comparison.tokenizer
    return {
        "model": comparison.model,
        "data": {
            "tokenizer": tokenizer if tokenizer == "bytes" else str((args.tokenizers / tokenizer).resolve()),
            "sequence": comparison.sequence,
        },
        "train": {
            "steps": steps,
            "batch": batch,
            "eval_every": math.ceil(steps / EVALUATIONS),
            "checkpoint_every": 0,
        },
        # A long warm-up, and a rate that ends at zero, keep the noise of single steps out of the last loss.
        "optimizer": {"lr": comparison.lr, "min_lr": 0, "warmup": steps // 5},
    }


def write_config(path: Path, config: dict[str, Any], corpus: Corpus, args: argparse.Namespace) -> Record:
    """Gives the config just enough text that none is seen twice. Returns its plan."""
    config["data"] |= {"validation": str(corpus.validation), "cache": str(path.parent / "tokens")}
    count = 4
    while True:
        try:
            config["data"]["train"] = list(map(str, corpus.parts(count)))
        except ValueError as error:
            return {"error": str(error)}
        path.write_text(json.dumps(config))  # JSON is YAML
        plan = run_json([args.quaver, "plan", path, "--json", *set_options(args.set)], args.timeout)
        if "error" in plan or plan["epochs"] <= 1:
            return plan
        count = math.ceil(count * min(plan["epochs"], 2))


def read_metrics(path: Path) -> Record:
    """The speed and the curves of a run, finished or not. The training curve has means over its steps."""
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    steps = [line for line in lines if line.get("loss") is not None]
    if not steps:
        return {}
    width = math.ceil(len(steps) / 100)
    windows = [steps[first : first + width] for first in range(0, len(steps), width)]
    return {
        "tokens_per_s": statistics.median(line["tokens_per_s"] for line in steps),
        "validation_curve": [[line["step"], line["val_loss"]] for line in lines if "val_loss" in line],
        "training_curve": [
            [window[-1]["step"], round(statistics.fmean(line["loss"] for line in window), 4)]
            for window in windows
        ],
    }


def train(config: Path, variant: str, args: argparse.Namespace) -> Record:
    folder = config.with_name(f"{config.stem}-{variant}")
    settings = [*args.set, *VARIANTS[variant]]
    start = time.monotonic()
    command = [args.quaver, "train", config, "--json", *set_options([*settings, f"run.dir={folder}"])]
    result = run_json(command, args.timeout)
    result.pop("run", None)
    if "error" not in result and (not result["finished"] or result["val_loss"] is None):
        result["error"] = f"there is no final validation loss at step {result['step']}"
    result |= {"settings": settings, "seconds": round(time.monotonic() - start, 1), "jobs": args.jobs}
    result |= read_metrics(folder / "metrics.jsonl")
    if "error" not in result and not variant.startswith("bf16"):
        # What an export of the run would give, as that holds the master weights.
        options = set_options([*args.set, "fp8.enabled=false"])
        wide = run_json([args.quaver, "eval", config, "--json", "--model", folder, *options], args.timeout)
        result["val_loss_in_bf16"] = wide.get("val_loss")
    shutil.rmtree(folder, ignore_errors=True)
    return result


def sweep(chosen: dict[str, list[str]], work: Path, results: Results, args: argparse.Namespace) -> None:
    # A token of source code is about three characters.
    held_out = args.tokens // TOKENS_PER_EVALUATED_TOKEN * 3
    corpus = Corpus(documents(args.sources, args.corpus_seed), work, held_out, args.tokens // 8)

    def run(path: Path, variant: str, plan: Record, shared: Record) -> None:
        record = {"id": f"{shared['comparison']}:{variant}", "variant": variant, **shared}
        if "error" in plan:
            return results.add(record | plan, "")
        record |= {"parameters": plan["parameters"], "epochs": plan["epochs"], **train(path, variant, args)}
        return results.add(record, f"validation loss {record.get('val_loss')} in {record['seconds']} s")

    # The next model's text is tokenized while this one trains.
    pool = ThreadPoolExecutor(args.jobs)
    try:
        pending = []
        for model, variants in chosen.items():
            config, path = config_of(SIZES[args.size][model], args), work / f"{model}.yaml"
            shared = {
                "comparison": model if args.size == "full" else f"{args.size}-{model}",
                "tokens": config["train"]["steps"] * config["train"]["batch"] * config["data"]["sequence"],
                "config": config | {"data": {"sequence": config["data"]["sequence"]}},
            }
            plan = write_config(path, config, corpus, args)
            pending += [pool.submit(run, path, variant, plan, shared) for variant in variants]
        for future in pending:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> int:
    parser = sweep_parser(__doc__, "convergence.json")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the runs are {', '.join(VARIANTS)}")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--tokenizers", type=Path, help="a folder with the tokenizers gpt2/, bert/ and t5/")
    parser.add_argument("--tokens", type=int, help="tokens to train on, in place of the size's")
    parser.add_argument("--batch", type=int, help="samples a step, in place of the model's")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; they share the GPU's speed")
    parser.add_argument("--sources", type=Path, action="append", help="a folder of Python; repeatable")
    parser.add_argument("--corpus-seed", type=int, default=0, help="shuffles the documents")
    args = parser.parse_intermixed_args()
    args.tokens = args.tokens or TOKENS[args.size]
    args.sources = args.sources or [Path(sysconfig.get_path("purelib"))]
    if args.size == "full" and not args.tokenizers:
        parser.error("--size full needs --tokenizers")
    try:
        chosen = select(args.names, SIZES[args.size])
        results = Results(args.out)
        with tempfile.TemporaryDirectory(prefix="quaver-convergence-") as work:
            sweep(chosen, Path(work), results, args)
    except ValueError as error:
        parser.error(str(error))
    print(convergence_table(results.records))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
