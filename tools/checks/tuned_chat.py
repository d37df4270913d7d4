#!/usr/bin/env python3
"""Teaches a base model to chat with LoRA, and tries the exports in `transformers`. It downloads the model.

The merged model and the adapter each answer unseen questions in the manner of the examples,
stop by themselves, and give the logits of Quaver's checkpoint in FP32.

    cmake --build build --target quaver loss_and_gradients
    tools/checks/tuned_chat.py [--steps N] [--device cuda]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from reference import BUILD, FP32, Programs, load_adapter, load_export, load_model, write_records

MODEL = "HuggingFaceTB/SmolLM2-135M"
LORA_CONFIG = Path(__file__).parents[2] / "configs/tune/lora.yaml"
UNSEEN = (120, 345)
MOST_NEW_TOKENS = 24
MOST_LOGIT_ERROR = 1e-4  # as a share of the largest logit


def question(number: int) -> dict[str, str]:
    return {"role": "user", "content": f"What follows {number}?"}


def chat(number: int) -> list[dict[str, str]]:
    return [question(number), {"role": "assistant", "content": f"Aye, {number + 1}, captain."}]


def tune(programs: Programs, folder: Path, steps: int, device: str) -> Path:
    write_records(folder / "chats.jsonl", [{"messages": chat(number)} for number in range(1, 101)])
    config = {
        "extends": str(LORA_CONFIG),
        "run": {"dir": "run", "device": device},
        "model": {"from": MODEL},
        "lora": {"embeddings": True},
        "data": {"train": "chats.jsonl", "sequence": 32},
        "train": {"steps": steps, "batch": 2},
        "optimizer": {"lr": 2e-3, "warmup": 2},
        "fp8": {"enabled": device == "cuda"},
    }
    (folder / "tune.yaml").write_text(json.dumps(config))
    programs.run("quaver", "train", folder / "tune.yaml")
    lines = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    before, *_, after = (line["val_loss"] for line in lines if "val_loss" in line)
    print(f"val_loss: {before:.3f} before, {after:.3f} after {steps} steps", flush=True)
    return folder / "run"


def answer_faults(model: Any, tokenizer: Any, number: int) -> list[str]:
    prompt = tokenizer.apply_chat_template(
        [question(number)], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(**prompt, do_sample=False, max_new_tokens=MOST_NEW_TOKENS)
    ids = output[0, prompt["input_ids"].shape[1] :]
    answer = tokenizer.decode(ids)
    print(f"  {question(number)['content']} {answer!r}", flush=True)
    faults = [] if answer.startswith("Aye, ") else ["it does not answer as it was taught"]
    if len(ids) == MOST_NEW_TOKENS or not answer.endswith("captain.<|im_end|>"):
        faults.append("it does not stop where the turn ends")
    return faults


def check(programs: Programs, folder: Path, steps: int, device: str) -> list[str]:
    run = tune(programs, folder, steps, device)
    programs.run("quaver", "export", run, "--out", folder / "merged", "--merge-lora", "--dtype", "fp32")
    programs.run("quaver", "export", run, "--out", folder / "adapter", "--dtype", "fp32")
    merged, tokenizer, faults = load_export(folder / "merged")
    adapted, warnings = load_adapter(folder / "adapter", load_model(MODEL))
    # PEFT leaves the base model's stop ids in place.
    adapted.generation_config = transformers.GenerationConfig.from_pretrained(folder / "adapter")
    # PEFT says this of any adapter with copies of a tied embedding and head. Here the two are equal.
    faults += [warning for warning in warnings if "ensure_weight_tying" not in warning]

    tokens = tokenizer.apply_chat_template(chat(UNSEEN[0]), return_dict=True, return_tensors="pt")[
        "input_ids"
    ]
    ours = programs.logits(run, tokens, [*FP32, f"run.device={device}"])
    for name, model in (("merged", merged), ("adapter", adapted)):
        with torch.no_grad():
            error = ((model.eval()(tokens).logits[0] - ours).abs().max() / ours.abs().max()).item()
        print(f"{name}: the logits differ by {error:.1e} of the largest", flush=True)
        found = [] if error < MOST_LOGIT_ERROR else ["its logits are not Quaver's"]
        for number in UNSEEN:
            found += answer_faults(model, transformers.AutoTokenizer.from_pretrained(folder / name), number)
        faults += [f"{name}: {fault}" for fault in found]
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=16, help="of two chats each")
    parser.add_argument("--build", type=Path, default=BUILD, help="the build folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder for the run and its exports")
    arguments = parser.parse_args()
    snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        faults = check(Programs(arguments.build.resolve()), folder, arguments.steps, arguments.device)
    for fault in faults:
        print(f"FAILED: {fault}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
