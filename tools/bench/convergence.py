#!/usr/bin/env python3
"""What FP8 costs in loss: one trunk trained in BF16, then continued on the same new text in each precision.

    tools/bench/convergence.py --text FOLDER [NAME...]

A name is a model, for all its branches, or MODEL:BRANCH,BRANCH as in llama:bf16,O2. With none, all run. The
exit status is 1 if a run fails, or a branch ends more than 0.005 nats above its twin in BF16.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpus import part_of
from records import Results, sweep_parser, train
from tables import ALLOWED_GAP, convergence_table, gap

BF16, MUON = "fp8.enabled=false", "optimizer.kind=muon"
BRANCHES = {
    "bf16": [BF16],
    "fp8": [],
    **{recipe: [f"fp8.recipe={recipe}"] for recipe in ("current", "blockwise")},
    **{level: [f"optimizer.level={level}"] for level in ("O1", "O2", "O3")},
    # The precision settings of configs/bench/internlm-7b.yaml, with its 4096 tokens a pass.
    "as-7b": ["optimizer.level=O3", "fp8.fast_accumulation=[true,true,true]", "train.micro_batch=4"],
    "muon-bf16": [MUON, BF16],
    "muon-fp8": [MUON],
    "muon-O2": [MUON, "optimizer.level=O2"],
}


@dataclass(frozen=True)
class Pairing:
    model: dict[str, Any]
    reads_bytes: bool  # and not GPT-2's tokens, which have no mask
    sequence: int
    batch: int
    lr: float
    trunk_steps: int
    branch_steps: int
    branches: tuple[str, ...]


PAIRINGS = {
    "llama": Pairing(
        {"family": "llama", "layers": 8, "hidden": 512, "heads": 8, "tied": True},
        reads_bytes=False,
        sequence=1024,
        batch=32,
        lr=1.5e-3,
        trunk_steps=800,
        branch_steps=1200,
        branches=tuple(BRANCHES),
    ),
    "bert": Pairing(
        {"family": "bert", "layers": 6, "hidden": 256, "heads": 4},
        reads_bytes=True,
        sequence=128,
        batch=256,
        lr=6e-4,
        trunk_steps=1600,
        branch_steps=1200,
        branches=("bf16", "fp8"),
    ),
}


def select(names: list[str]) -> dict[str, list[str]]:
    """The branches to run, by model."""
    chosen: dict[str, list[str]] = {}
    for name in names or PAIRINGS:
        model, _, listed = name.partition(":")
        if model not in PAIRINGS:
            raise ValueError(f"no model is named {model}; there are {', '.join(PAIRINGS)}")
        for branch in listed.split(",") if listed else PAIRINGS[model].branches:
            if branch not in BRANCHES:
                raise ValueError(f"no branch is named {branch}; there are {', '.join(BRANCHES)}")
            if branch not in chosen.setdefault(model, []):
                chosen[model].append(branch)
    return chosen


def write_config(path: Path, pairing: Pairing, trunk: Path | None, args: argparse.Namespace) -> Path:
    """The trunk's rate is constant. A branch's falls to zero, which takes the noise out of its last loss."""
    steps = args.steps or (pairing.branch_steps if trunk else pairing.trunk_steps)
    config = {
        "model": {"from": str(trunk)} if trunk else pairing.model,
        "data": {
            "train": str(part_of(args.text, "train" if trunk else "trunk", not pairing.reads_bytes)),
            "validation": str(part_of(args.text, "validation", not pairing.reads_bytes)),
            "sequence": pairing.sequence,
        },
        "train": {"steps": steps, "batch": pairing.batch, "eval_every": steps, "checkpoint_every": 0},
        "optimizer": {
            "lr": pairing.lr,
            "min_lr": 0,
            "warmup": 20 if trunk else 100,
            "schedule": "linear" if trunk else "constant",
        },
    }
    path.write_text(json.dumps(config))  # JSON is YAML
    return path


def run_pairing(
    model: str, branches: list[str], work: Path, results: Results, args: argparse.Namespace
) -> None:
    pairing, trunk = PAIRINGS[model], work / "trunk"

    def run(name: str, config: Path, settings: list[str]) -> bool:
        result = train(config, work / name, settings, args)
        results.add(
            {"id": f"{model}:{name}", "model": model, "branch": name, **result}, f"{result.get('val_loss')}"
        )
        return "error" not in result

    tokenizer = "bytes" if pairing.reads_bytes else args.tokenizer
    if not run(
        "trunk", write_config(work / "trunk.yaml", pairing, None, args), [BF16, f"data.tokenizer={tokenizer}"]
    ):
        return
    config = write_config(work / "branch.yaml", pairing, trunk, args)
    for branch in branches:
        run(branch, config, BRANCHES[branch])
        shutil.rmtree(work / branch, ignore_errors=True)


def main() -> int:
    parser = sweep_parser(__doc__, "convergence.json")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the branches are {', '.join(BRANCHES)}")
    parser.add_argument("--steps", type=int, help="of the trunk and of each branch, in place of the model's")
    args = parser.parse_intermixed_args()
    try:
        chosen = select(args.names)
    except ValueError as error:
        parser.error(str(error))
    results = Results(args.out)
    for model, branches in chosen.items():
        # Branches of different trunks cannot be compared.
        results.records = [record for record in results.records if record["model"] != model]
        with tempfile.TemporaryDirectory(prefix="quaver-convergence-") as work:
            run_pairing(model, branches, Path(work), results, args)
    print(convergence_table(results.records))
    too_far = any((gap(run, results.records) or 0) > ALLOWED_GAP for run in results.records)
    return 1 if results.failures or too_far else 0


if __name__ == "__main__":
    sys.exit(main())
