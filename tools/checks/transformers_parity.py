#!/usr/bin/env python3
"""Compares Quaver with `transformers` on tiny random models of every family, in FP32. Needs no download.

For each: the loss and every gradient match; import then export gives back the same tensors; and after a few
steps of training, the export loads without a warning and gives Quaver's loss and greedy text. The
lora-* cases do the same with PEFT's adapters, apart and merged, and the muon-* cases compare twenty steps
of training. tasks_parity.py and exports_parity.py have the other cases.

    tools/parity [NAME...]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
from exports_parity import EXPORT_CASES
from muon_parity import check_muon
from reference import (
    BUILD,
    ENCODERS,
    FP32,
    NO_TARGET,
    TOLERANCE,
    Programs,
    Tensors,
    beyond_tolerance,
    errors_between,
    export_differences,
    load_adapter,
    load_export,
    load_model,
    reference_result,
)
from tasks_parity import TASK_CASES
from tiny_models import CONFIGS, random_model, save_model

SAMPLES, SEQUENCE, TARGETS = 4, 37, 21

# Models that Quaver trains from scratch, with options that their export has to spell differently.
OWN_SHAPE = {"layers": 2, "hidden": 48, "heads": 3, "ffn": 80, "init_std": 0.1}
OWN_MODELS: dict[str, dict[str, Any]] = {
    "own-gpt": {"family": "gpt", "bias": False, "fuse_qkv_params": True, "dropout": 0.1},
    "own-bert": {"family": "bert"},
    "own-t5": {"family": "t5", "activation": "gelu_erf"},
    "own-llama": {"family": "llama", "qkv_bias": True, "kv_heads": 1},
    "own-qwen3": {"family": "qwen3", "init": "fan_in", "zero_outputs": True, "zero_head": True},
    "own-qwen3-scaled": {"family": "qwen3", "tied": True, "scale_embeddings": True},
    "own-gpt-scaled": {"family": "gpt", "scale_embeddings": True},
    "own-bert-scaled": {"family": "bert", "scale_embeddings": True},
    "own-roberta": {"family": "roberta"},
    "own-modernbert": {"family": "modernbert", "window": 6, "bias": True},
}

# A base model, the options of an adapter that PEFT makes for it, and the targets of one that Quaver starts.
LORA_CASES: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "lora-gpt2": ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}, ["q", "v", "down"]),
    "lora-bert": ("bert", {"target_modules": r".*(query|value|output\.dense)"}, ["k", "up", "down"]),
    "lora-t5": (
        "t5-v1.1",
        {"target_modules": ["q", "v", "wi_0", "wo"], "use_rslora": True},
        ["k", "o", "up"],
    ),
    "lora-llama": ("llama", {"target_modules": "all-linear"}, ["q", "k", "v", "o", "gate", "up", "down"]),
    "lora-qwen3": ("qwen3", {"target_modules": "all-linear"}, ["q", "k", "down"]),
    "lora-phi3": ("phi3-long", {"target_modules": "all-linear"}, ["k", "v", "gate", "up"]),
    "lora-gemma3": ("gemma3", {"target_modules": "all-linear"}, ["q", "k", "gate"]),
    "lora-olmo2": ("olmo2", {"target_modules": ["k_proj", "o_proj"]}, ["q", "v", "down"]),
    "lora-distilbert": ("distilbert", {"target_modules": ["q_lin", "lin2"]}, ["k", "v", "o", "up"]),
    "lora-gpt_neox": ("gpt_neox", {"target_modules": ["query_key_value"]}, ["q", "v", "o"]),
    "lora-modernbert": ("modernbert", {"target_modules": ["Wqkv", "Wo"]}, ["q", "o", "up"]),
}
MUON_CASES = {"muon-qwen3": "qwen3", "muon-llama": "llama"}


def random_batch(model_type: str) -> Tensors:
    def tokens(length: int) -> torch.Tensor:
        return torch.randint(1, 256, (SAMPLES, length))  # transformers trains no embedding for padding, 0

    batch = {"tokens": tokens(SEQUENCE)}
    lengths = torch.tensor([SEQUENCE, 5, 20, SEQUENCE - 1])
    if model_type in ENCODERS:
        predicted = torch.stack([torch.randperm(length)[:4] for length in lengths.tolist()])
        batch |= {
            "lengths": lengths,
            "predicted": predicted,
            "token_types": tokens(SEQUENCE) % (2 if model_type == "bert" else 1),
            "targets": tokens(4),
        }
    elif model_type == "t5":
        batch |= {"lengths": lengths, "decoder_tokens": tokens(TARGETS), "targets": tokens(TARGETS)}
    else:
        batch["targets"] = tokens(SEQUENCE)
    batch["targets"][1, 2:] = NO_TARGET
    return batch


def batch_off_the_kinks(model: Any) -> Tensors:
    """A ReLU whose input is within rounding of zero has either gradient, so such batches are drawn again."""
    distances: list[float] = []
    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_pre_hook(lambda _, inputs: distances.append(inputs[0].abs().min().item()))
    while True:
        distances.clear()
        batch = random_batch(model.config.model_type)
        reference_result(model, batch)
        if min(distances, default=1) > 2e-5:
            return batch


def train_briefly(programs: Programs, sections: dict[str, Any], folder: Path) -> None:
    text = Path(__file__).read_text()
    (folder / "text.txt").write_text(text)
    config = {
        "run": {"dir": "run", "device": "cpu"},
        "data": {"train": "text.txt", "tokenizer": "bytes", "sequence": 40, "cache": "cache"},
        "train": {"steps": 3, "batch": 4, "eval_every": 0},
        "optimizer": {"lr": 0.01, "warmup": 0},
    }
    (folder / "train.yaml").write_text(json.dumps(config | sections))
    programs.run("quaver", "train", folder / "train.yaml")


def check_generation(programs: Programs, folder: Path, tokenizer: Any) -> list[str]:
    """Prompts of several lengths in one batch. They stay within the shortest model's 16 positions."""
    prompts = ["a", "the sea", "Größe"]
    replies = programs.replies(
        folder, [{"prompt": each} for each in prompts], "--max-tokens=9", "--set=data.sequence=40"
    )
    model = load_model(folder)  # dynamic scaling remembers the longest text that it has seen
    # Beside a Qwen2, AutoTokenizer adds a token of its own to those of the export.
    spelled = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size()
    unspelled = list(range(spelled, model.config.vocab_size)) or None
    faults = []
    for prompt, reply in zip(prompts, replies, strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(
            **inputs, max_new_tokens=9, do_sample=False, use_cache=False, suppress_tokens=unspelled
        )[0]
        ids = ids[1:] if model.config.is_encoder_decoder else ids
        stops = torch.tensor(model.generation_config.eos_token_id or [])
        expected = tokenizer.decode(ids[:-1] if ids[-1] in stops else ids)
        if reply["text"] != expected:
            faults.append(f"it generates {reply['text']!r}, and transformers {expected!r}")
    return faults


def check_training_and_export(
    programs: Programs, model_settings: dict[str, Any], batch: Tensors, folder: Path
) -> list[str]:
    train_briefly(programs, {"model": model_settings}, folder)
    programs.run("quaver", "export", folder / "run", "--out", folder / "trained")
    model, tokenizer, faults = load_export(folder / "trained")
    sample = "Größe,  中文 and\n\ttabs"
    if tokenizer.encode(sample, add_special_tokens=False) != list(sample.encode()):
        faults.append("the exported byte tokenizer gives other ids")
    ours = programs.loss_and_gradients(folder / "run", batch, [*FP32, "model.dropout=0"]).loss
    theirs = reference_result(model, batch).loss
    if not abs(ours / theirs - 1) < TOLERANCE:
        faults.append(f"after training, the loss is {ours} here and {theirs} in transformers")
    if model.config.model_type not in ENCODERS:
        faults += check_generation(programs, folder / "trained", tokenizer)
    return faults


def check_lora(programs: Programs, name: str, device: str, folder: Path) -> tuple[str, list[str]]:
    base_name, options, targets = LORA_CASES[name]
    base = random_model(base_name)
    save_model(base_name, base, folder / "model")
    batch = random_batch(base.config.model_type)
    errors: dict[str, float] = {}
    faults: list[str] = []

    def compare(label: str, ours: Path, theirs: Any) -> None:
        loss = programs.loss_and_gradients(ours, batch, [*FP32, f"run.device={device}"]).loss
        errors[label] = abs(loss / reference_result(theirs, batch).loss - 1)

    settings = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **options)
    theirs = peft.get_peft_model(load_model(folder / "model"), settings)
    theirs.save_pretrained(folder / "peft")
    compare("PEFT's adapter", folder / "peft", theirs)

    starts: dict[str, dict[str, Any]] = {
        "new": {"model": {"from": "../model"}, "lora": {"rank": 4, "alpha": 24, "targets": targets}},
        "continued": {"model": {"from": "../peft"}},
    }
    for start, sections in starts.items():
        place = folder / start
        place.mkdir()
        train_briefly(programs, sections, place)
        programs.run("quaver", "export", place / "run", "--out", place / "adapter")
        programs.run("quaver", "export", place / "run", "--out", place / "merged", "--merge-lora")
        named_base = load_model(peft.PeftConfig.from_pretrained(place / "adapter").base_model_name_or_path)
        adapted, caught = load_adapter(place / "adapter", named_base)
        merged, _, complaints = load_export(place / "merged")
        faults += caught + complaints
        # What an adapter adds to a random batch's loss may cancel out, and such a batch would prove nothing.
        telling = [
            one
            for one in (batch, *(random_batch(base.config.model_type) for _ in range(3)))
            if abs(reference_result(merged, one).loss / reference_result(base, one).loss - 1) >= TOLERANCE
        ]
        if not telling:
            faults.append(f"the {start} adapter changes nothing")
            continue
        batch = telling[0]
        compare(f"the {start} adapter in PEFT", place / "run", adapted)
        compare(f"the {start} adapter, read back", place / "adapter", adapted)
        compare(f"the {start} adapter, merged", place / "run", merged)
    faults += beyond_tolerance(errors)
    return f"largest relative error {max(errors.values()):.1e}", faults


def check(programs: Programs, name: str, device: str, folder: Path) -> tuple[str, list[str]]:
    """Returns a summary, and the faults."""
    if case := (TASK_CASES | EXPORT_CASES).get(name):
        return case(programs, device, folder)
    if name in LORA_CASES:
        return check_lora(programs, name, device, folder)
    if base := MUON_CASES.get(name):
        save_model(base, random_model(base), folder / "model")
        return check_muon(programs, device, folder)
    if settings := OWN_MODELS.get(name):
        batch = random_batch(settings["family"])
        return "trained and exported", check_training_and_export(
            programs, OWN_SHAPE | settings, batch, folder
        )
    model = random_model(name)
    save_model(name, model, folder / "model")
    batch = batch_off_the_kinks(model)
    overrides = [*FP32, f"run.device={device}", "train.micro_batch=2"]
    ours = programs.loss_and_gradients(folder / "model", batch, overrides)
    errors = errors_between(ours, reference_result(model, batch))
    faults = beyond_tolerance(errors)

    programs.run("quaver", "export", folder / "model", "--out", folder / "again")
    faults += [
        f"the export differs in {key}" for key in export_differences(model.state_dict(), folder / "again")
    ]
    faults += check_training_and_export(programs, {"from": "model"}, batch, folder)
    return f"largest relative error {max(errors.values()):.1e}", faults


def main() -> int:
    known = [*CONFIGS, *OWN_MODELS, *LORA_CASES, *MUON_CASES, *TASK_CASES, *EXPORT_CASES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="\n".join(known))
    parser.add_argument("--build", type=Path, default=BUILD, help="the build folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of the gradients")
    arguments = parser.parse_args()
    names = arguments.names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")

    failed = 0
    for name in names:
        torch.manual_seed(1)
        with tempfile.TemporaryDirectory() as temporary:
            summary, faults = check(Programs(arguments.build), name, arguments.device, Path(temporary))
        print(f"{name}: {summary}", *faults, sep="\n  FAILED: ", flush=True)
        failed += bool(faults)
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
