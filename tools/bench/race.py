#!/usr/bin/env python3
"""Runs configs/bench/race.yaml, whole or without one part of its recipe, and prints seconds and losses.

    tools/bench/race.py --text FOLDER --seeds 2 3 --export     the race, and the exports' losses
    tools/bench/race.py --text FOLDER --tokens 10e6 all        what each part gives

The exit status is 1 if a run fails or reads its text more than once.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from corpus import part_of
from records import ROOT, Record, Results, run_json, sweep_parser, train
from tables import race_table

CONFIG = ROOT / "configs/bench/race.yaml"
UNTIED = [
    *("model.tied=false", "model.scale_embeddings=false", "model.embedding_std=1", "model.zero_head=true"),
    *("optimizer.embedding_lr=0.2", "train.sampled_vocab=0"),
]
# What a Llama has if nothing is set.
LLAMA = [
    *("model.family=llama", "train.sampled_vocab=0"),
    *(f"model.{key}=null" for key in ("scale_embeddings", "embedding_std")),
    *(
        f"optimizer.{key}=null"
        for key in ("matrix_lr", "embedding_lr", "momentum", "warmup", "weight_decay", "clip")
    ),
]
ADAMW = [
    f"optimizer.{one}" for one in ("kind=adamw", "warmup=0.1", "min_lr=0", "schedule=wsd", "decay_steps=0.6")
]
ENTRIES = {
    "recipe": [],
    "whole-softmax": ["train.sampled_vocab=0"],
    "untied": UNTIED,
    "no-qk-norm": ["model.qk_norm=false"],
    "zero-outputs": ["model.init=fan_in", "model.zero_outputs=true"],
    "batch-64": ["train.batch=64"],
    "bf16": ["fp8.enabled=false"],
    "llama-muon": LLAMA,
    **{
        f"llama-adamw-{lr}": [*LLAMA, *ADAMW, f"optimizer.lr={lr}"]
        for lr in ("3e-4", "6e-4", "1.2e-3", "2.4e-3")
    },
}


def export_loss(run: Path, args: argparse.Namespace) -> Record:
    exported = run.with_name("export")
    subprocess.run([args.quaver, "export", run, "--out", exported], check=True, capture_output=True)
    script = Path(__file__).with_name("export_loss.py")
    return run_json([sys.executable, script, exported, part_of(args.text, "validation")], args.timeout)


def race(entry: str, seed: int, tokens: str | None, args: argparse.Namespace) -> Record:
    settings = [
        *(f"data.{name}={part_of(args.text, name)}" for name in ("train", "validation")),
        f"data.tokenizer={args.tokenizer}",
        f"run.seed={seed}",
        *([f"train.tokens={tokens}"] if tokens else []),
        *ENTRIES[entry],
    ]
    with tempfile.TemporaryDirectory(prefix="quaver-race-") as work:
        result = train(CONFIG, Path(work) / "run", settings, args)
        if args.export and "error" not in result:
            result |= export_loss(Path(work) / "run", args)
    name = " ".join([entry, *args.set])
    return {"id": f"{name}:{tokens}:{seed}", "entry": name, "seed": seed, **result}


def main() -> int:
    parser = sweep_parser(__doc__, "race.json")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", default=["recipe"], help=f"all, or of {', '.join(ENTRIES)}"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--tokens", action="append", help="in place of the config's; repeatable")
    parser.add_argument(
        "--export", action="store_true", help="needs PyTorch, transformers and validation.tok"
    )
    args = parser.parse_intermixed_args()
    names = list(ENTRIES) if args.names == ["all"] else args.names
    if unknown := set(names) - set(ENTRIES):
        parser.error(f"no entry is named {', '.join(sorted(unknown))}; there are {', '.join(ENTRIES)}")
    if args.export and part_of(args.text, "validation").suffix != ".tok":
        parser.error(f"--export needs {args.text}/validation.tok, which `quaver tokenize` makes")
    results = Results(args.out)
    for entry, tokens, seed in product(names, args.tokens or [None], args.seeds):
        record = race(entry, seed, tokens, args)
        results.add(record, f"{record.get('val_loss')} in {record.get('elapsed_s')} s")
    print(race_table(results.records))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
