#!/usr/bin/env python3
"""Compares Quaver with `transformers` on published models, which it downloads, and one batch of real text.

The FP32 loss is within 0.001 of theirs, the loss with an imported model's FP8 defaults is within 2%, and an
export has the same tensors and token ids and loads without a warning.

    cmake --build build --target quaver loss_and_gradients
    tools/checks/pretrained_parity.py CORPUS [--only NAME] [--recipes]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from reference import (
    BUILD,
    FP32,
    Programs,
    Result,
    Tensors,
    export_differences,
    load_export,
    load_model,
    reference_result,
)

OBJECTIVES = {
    "openai-community/gpt2": "next token",
    "google-bert/bert-base-uncased": "masks",
    "google-t5/t5-small": "spans",
    "google/flan-t5-small": "continuation",  # instruction tuning has made it forget the sentinels
    "HuggingFaceTB/SmolLM2-135M-Instruct": "next token",
}
RECIPES = {
    "BF16": ["fp8.enabled=false"],
    "FP8 head": ["fp8.head=true"],
    "blockwise": ["fp8.recipe=blockwise"],
}
SEQUENCE = 128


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


def report(label: str, ours: Result, theirs: Result) -> None:
    squared_error = sum(
        (ours.gradients[name] - each).square().sum().item() for name, each in theirs.gradients.items()
    )
    squared_norm = sum(each.square().sum().item() for each in theirs.gradients.values())
    error = (squared_error / squared_norm) ** 0.5
    change = ours.loss / theirs.loss - 1
    print(
        f"  {label}: loss {ours.loss:.6f} ({change:+.2%}), gradient off by {error:.2g}",
        flush=True,
    )


def check_export(programs: Programs, name: str, model: Any, tokenizer: Any, text: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        programs.run("quaver", "export", name, "--out", folder)
        faults = [
            f"the export differs in {key}" for key in export_differences(model.state_dict(), Path(folder))
        ]
        _, exported, warnings = load_export(Path(folder))
    if exported.encode(text) != tokenizer.encode(text):
        faults.append("the exported tokenizer gives other ids")
    return faults + warnings


def check(name: str, text: str, arguments: argparse.Namespace) -> list[str]:
    folder = snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"])
    model, tokenizer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    batch = text_batch(OBJECTIVES[name], tokenizer, text, arguments.samples)
    theirs = reference_result(model, batch)
    print(f"{name}: loss {theirs.loss:.6f} in transformers", flush=True)

    programs = Programs(arguments.build)
    losses = {}
    for label, overrides in ({"FP32": FP32, "defaults": []} | (RECIPES if arguments.recipes else {})).items():
        ours = programs.loss_and_gradients(name, batch, [*overrides, f"run.device={arguments.device}"])
        report(label, ours, theirs)
        losses[label] = ours.loss
    faults = check_export(programs, name, model, tokenizer, text[:1000])
    if not abs(losses["FP32"] - theirs.loss) < 1e-3:
        faults.append("the FP32 loss is off by more than 0.001")
    if not abs(losses["defaults"] / theirs.loss - 1) < 0.02:
        faults.append("the FP8 loss is off by more than 2%")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text file")
    parser.add_argument(
        "--only", action="append", choices=OBJECTIVES, metavar="NAME", help="\n".join(OBJECTIVES)
    )
    parser.add_argument("--recipes", action="store_true", help="also measure BF16 and the other FP8 recipes")
    parser.add_argument("--samples", type=int, default=4, help=f"of {SEQUENCE} tokens each")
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
