#!/usr/bin/env python3
"""Compares Quaver with `transformers` on published models, which it downloads, and real text.

The FP32 loss is within 0.001 of theirs. With an imported model's FP8 defaults the loss is within 2% of
FP32's: in evaluation, over the first steps of fine-tuning, and after them. An export has the same tensors and
token ids, and loads without a warning.

    cmake --build build --target quaver loss_and_gradients
    tools/checks/pretrained_parity.py CORPUS [--only NAME] [--recipes]
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from reference import (
    BUILD,
    FP32,
    Programs,
    Tensors,
    download,
    export_differences,
    load_export,
    load_model,
    reference_loss,
    reference_result,
)

OBJECTIVES = {
    "openai-community/gpt2": "next token",
    "google-bert/bert-base-uncased": "masks",
    "google-t5/t5-small": "spans",
    "google/flan-t5-small": "continuation",  # instruction tuning has made it forget the sentinels
    "HuggingFaceTB/SmolLM2-135M-Instruct": "next token",
    "EleutherAI/pythia-70m": "next token",
    "FacebookAI/roberta-base": "masks",
    "distilbert/distilbert-base-uncased": "masks",
    "answerdotai/ModernBERT-base": "masks",
}
RECIPES = {
    "BF16": ["fp8.enabled=false", "precision.dtype=bf16"],
    "FP8 head": ["fp8.head=true"],
    "blockwise": ["fp8.recipe=blockwise"],
}
SEQUENCE = 128
STEP_SAMPLES = 4


def text_batch(objective: str, tokenizer: Any, text: str, samples: int) -> Tensors:
    """Evenly spaced passages."""
    starts = range(0, len(text) // samples * samples, len(text) // samples)
    passages = [tokenizer.encode(text[start : start + 1200], add_special_tokens=False) for start in starts]
    ids = torch.tensor([passage[1 : SEQUENCE + 2] for passage in passages])
    tokens = ids[:, :SEQUENCE].clone()
    hidden = torch.arange(3, SEQUENCE - 2, 6)
    if objective == "masks":
        tokens[:, 0], tokens[:, -1] = tokenizer.cls_token_id, tokenizer.sep_token_id
        tokens[:, hidden] = tokenizer.mask_token_id
        return {
            "tokens": tokens,
            "targets": ids[:, hidden],
            "predicted": hidden.expand(samples, -1),
            "token_types": 0 * tokens,
        }
    if objective == "next token":
        return {"tokens": tokens, "targets": ids[:, 1:]}
    if objective == "spans":
        names = [f"<extra_id_{index}>" for index in range(len(hidden))]
        tokens[:, hidden] = sentinels = torch.tensor(tokenizer.convert_tokens_to_ids(names))
        targets = torch.stack([sentinels.expand(samples, -1), ids[:, hidden]], dim=2).flatten(1)
    else:
        tokens, targets = tokens[:, :-31], ids[:, SEQUENCE - 32 :]
    tokens[:, -1] = tokenizer.eos_token_id
    decoder_tokens = torch.cat([torch.full((samples, 1), tokenizer.pad_token_id), targets[:, :-1]], dim=1)
    return {"tokens": tokens, "targets": targets, "decoder_tokens": decoder_tokens}


def gradient_error(ours: Tensors, theirs: Tensors) -> float:
    squared_error = sum((ours[name] - each).square().sum().item() for name, each in theirs.items())
    return (squared_error / sum(each.square().sum().item() for each in theirs.values())) ** 0.5


def fine_tune(
    programs: Programs, name: str, text: str, samples: int, overrides: list[str]
) -> dict[str, float]:
    """Trains on that many samples, by the family's own objective, and then validates on half as many."""
    if OBJECTIVES[name] == "continuation":
        starts = range(0, len(text) - 400, 400)
        records = [{"prompt": text[at : at + 320], "completion": text[at + 320 : at + 400]} for at in starts]
    else:
        records = [{"text": text}]
    config = {
        "run": {"dir": "run"},
        "model": {"from": name},
        "data": {"train": "text.jsonl", "sequence": SEQUENCE},
        "train": {"steps": samples // STEP_SAMPLES, "batch": STEP_SAMPLES, "eval_samples": samples // 2},
        "optimizer": {"lr": 5e-5, "warmup": 2},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        Path(folder, "tune.yaml").write_text(json.dumps(config))
        programs.run("quaver", "train", Path(folder, "tune.yaml"), *(f"--set={each}" for each in overrides))
        *steps, last = map(json.loads, Path(folder, "run", "metrics.jsonl").read_text().splitlines())
    return {
        "training": statistics.mean(step["loss"] for step in steps if "loss" in step),
        "validation after it": last["val_loss"],
    }


def check_export(programs: Programs, name: str, model: Any, tokenizer: Any, text: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        programs.run("quaver", "export", name, "--out", folder)
        differing = export_differences(model.state_dict(), Path(folder))
        _, exported, warnings = load_export(Path(folder))
    # A masked model has no place for these, so it loads the published files with the same warning.
    carried = ("pooler.dense", "seq_relationship")
    faults = [f"the export differs in {key}" for key in differing if not any(each in key for each in carried)]
    warnings = [each for each in warnings if "MISSING" in each or carried[0] not in each]
    if exported.encode(text) != tokenizer.encode(text):
        faults.append("the exported tokenizer gives other ids")
    return faults + warnings


def check(name: str, text: str, arguments: argparse.Namespace) -> list[str]:
    folder = download(name)
    model, tokenizer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    batch = text_batch(OBJECTIVES[name], tokenizer, text, arguments.samples)
    with torch.no_grad():
        theirs = reference_loss(model, batch).item()
    programs, device = Programs(arguments.build), [f"run.device={arguments.device}"]
    faults = check_export(programs, name, model, tokenizer, text[:1000])

    def compare(label: str, loss: float, reference: float, most: float = 0.02) -> None:
        print(f"  {label}: {loss:.6f} against {reference:.6f} ({loss / reference - 1:+.2%})", flush=True)
        if not abs(loss / reference - 1) < most:
            faults.append(f"{label} is too far off")

    print(name)
    compare("FP32", programs.evaluate(name, batch, FP32 + device), theirs, most=1e-3 / theirs)
    compare("FP8", programs.evaluate(name, batch, device), theirs)
    wide, narrow = (fine_tune(programs, name, text, arguments.samples, each + device) for each in (FP32, []))
    for label, loss in narrow.items():
        compare(f"FP8, {label}", loss, wide[label])
    if not arguments.recipes:
        return faults
    for label, overrides in RECIPES.items():
        compare(label, programs.evaluate(name, batch, overrides + device), theirs, most=float("inf"))
    first = {key: field[:STEP_SAMPLES] for key, field in batch.items()}
    expected = reference_result(model, first).gradients
    for label, overrides in {"FP8": [], "BF16": RECIPES["BF16"]}.items():
        error = gradient_error(
            programs.loss_and_gradients(name, first, overrides + device).gradients, expected
        )
        print(f"  {label}: the gradient is off by {error:.1%}", flush=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text file")
    parser.add_argument(
        "--only", action="append", choices=OBJECTIVES, metavar="NAME", help="\n".join(OBJECTIVES)
    )
    parser.add_argument("--recipes", action="store_true", help="also measure other recipes, and gradients")
    parser.add_argument("--samples", type=int, default=32, help=f"of {SEQUENCE} tokens each")
    parser.add_argument("--build", type=Path, default=BUILD, help="the build folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    text = arguments.corpus.read_text(encoding="utf-8")
    failed = False
    for name in arguments.only or OBJECTIVES:
        for fault in check(name, text, arguments):
            print(f"  FAILED: {fault}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
