#!/usr/bin/env python3
"""Compares Quaver with `transformers` on tiny random models of every family, in FP32. Needs no download.

For each: the loss and every gradient match; import then export gives back the same tensors; and after a few
steps of training, the export loads without a warning and gives Quaver's loss. The lora-* cases do the
same with PEFT's adapters, apart and merged, and the muon-* cases compare twenty steps of training.

    tools/parity [NAME...]
"""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from muon_parity import check_muon
from reference import (
    BUILD,
    ENCODERS,
    FP32,
    NO_TARGET,
    Programs,
    Result,
    Tensors,
    export_differences,
    load_export,
    load_model,
    model_class,
    reference_result,
)

TOLERANCE = 1e-4
# The vocabulary holds the byte tokenizer's, and like the other sizes it needs padding.
VOCAB, SAMPLES, SEQUENCE, TARGETS = 363, 4, 37, 21

GPT2 = {"model_type": "gpt2", "n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 40}
SHAPE = {"hidden_size": 48, "num_attention_heads": 6, "num_hidden_layers": 2, "intermediate_size": 88}
BERT = {"model_type": "bert", **SHAPE, "max_position_embeddings": 40, "type_vocab_size": 3}
T5 = {
    "model_type": "t5", "d_model": 40, "num_heads": 3, "d_kv": 16, "d_ff": 88, "num_layers": 2,
    "num_decoder_layers": 3, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 20,
}  # fmt: skip
LLAMA = {"model_type": "llama", **SHAPE, "num_key_value_heads": 2, "max_position_embeddings": 64}
LLAMA3_ROPE = {
    "rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip
YARN_ROPE = {
    "rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 16,
    "beta_fast": 2, "beta_slow": 0.2,
}  # fmt: skip
LONG_ROPE = {
    "rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 6.0],
}  # fmt: skip
WINDOW = {"use_sliding_window": True, "sliding_window": 9}
PHI3 = LLAMA | {"model_type": "phi3", "sliding_window": 11, "rope_parameters": LONG_ROPE}
NEOX = {"model_type": "gpt_neox", **SHAPE, "num_attention_heads": 3, "max_position_embeddings": 40}
CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2,
    "gpt2-untied": GPT2
    | {
        "tie_word_embeddings": False,
        "scale_attn_weights": False,
        "n_inner": 72,
        "activation_function": "relu",
    },
    "bert": BERT,
    "bert-untied": BERT | {"tie_word_embeddings": False},
    "t5-v1.0": T5,
    "t5-v1.1": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "llama": LLAMA,
    "llama-tied-biased": LLAMA
    | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 12},
    "llama-linear-rope": LLAMA
    | {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.5}},
    "llama-dynamic-rope": LLAMA
    | {
        "max_position_embeddings": 16,
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 2.0},
    },
    "llama-llama3-rope": LLAMA | {"rope_parameters": LLAMA3_ROPE},
    # transformers has InternLM only as remote code. It is Llama with biases in attention, so that stands in.
    "internlm": LLAMA | {"num_key_value_heads": 6, "attention_bias": True},
    "qwen2": LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen2-yarn-window": LLAMA
    | WINDOW
    | {"model_type": "qwen2", "max_window_layers": 1, "rope_parameters": YARN_ROPE},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 12, "attention_bias": True},
    "olmo2": LLAMA | {"model_type": "olmo2"},
    "gemma3": LLAMA
    | {
        "model_type": "gemma3_text", "head_dim": 12, "query_pre_attn_scalar": 20, "num_hidden_layers": 3,
        "sliding_window": 6, "sliding_window_pattern": 2, "rope_theta": 400.0, "rope_local_base_freq": 30.0,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    },
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 7, "head_dim": 12},
    "phi3-short": PHI3 | {"original_max_position_embeddings": 40},
    "phi3-long": PHI3 | {"original_max_position_embeddings": 16},
    "smollm3": LLAMA | WINDOW | {"model_type": "smollm3", "num_hidden_layers": 3, "no_rope_layers": [1, 0, 1]},
    "gpt_neox": NEOX,
    "gpt_neox-serial": NEOX
    | {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 0.625, "rotary_emb_base": 70},
    "roberta": BERT | {"model_type": "roberta", "max_position_embeddings": 41},
    "xlm-roberta-untied": BERT
    | {
        "model_type": "xlm-roberta",
        "pad_token_id": 256,
        "max_position_embeddings": 300,
        "tie_word_embeddings": False,
    },
    "distilbert": {
        "model_type": "distilbert", "dim": 48, "n_heads": 3, "n_layers": 2, "hidden_dim": 88,
        "max_position_embeddings": 40, "activation": "silu",
    },
    "modernbert": {
        "model_type": "modernbert", **SHAPE, "num_hidden_layers": 3, "local_attention": 10,
        "global_attn_every_n_layers": 2, "global_rope_theta": 300.0, "local_rope_theta": 20.0,
        "cls_token_id": 1, "sep_token_id": 2,
    },
}  # fmt: skip

# Models that Quaver trains from scratch, with options that their export has to spell differently.
OWN_SHAPE = {"layers": 2, "hidden": 48, "heads": 3, "ffn": 80, "init_std": 0.1}
OWN_MODELS: dict[str, dict[str, Any]] = {
    "own-gpt": {"family": "gpt", "bias": False, "fuse_qkv_params": True, "dropout": 0.1},
    "own-bert": {"family": "bert"},
    "own-t5": {"family": "t5", "activation": "gelu_erf"},
    "own-llama": {"family": "llama", "qkv_bias": True, "kv_heads": 1},
    "own-qwen3": {"family": "qwen3", "init": "fan_in", "zero_outputs": True, "zero_head": True},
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
    "lora-gpt_neox": ("gpt_neox", {"target_modules": ["query_key_value"]}, ["q", "v", "o"]),
    "lora-modernbert": ("modernbert", {"target_modules": ["Wqkv", "Wo"]}, ["q", "o", "up"]),
}
MUON_CASES = {"muon-qwen3": "qwen3", "muon-llama": "llama"}


def random_model(name: str) -> Any:
    """Every tensor is random, biases and norms too, so that two that are swapped cannot pass."""
    options = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0} | CONFIGS[name]
    config = transformers.AutoConfig.for_model(**options)
    model = model_class(config.model_type).from_config(config, attn_implementation="eager")
    if name == "t5-v1.1":  # transformers ties every new T5, though the published v1.1 models are not tied
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for parameter_name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and parameter_name.endswith("weight")
        parameter.data.normal_(mean=1 if is_gain else 0, std=0.15)
    if name.endswith(("bert-untied", "roberta-untied")):
        # This bias goes unused, and an export writes the decoder's in its place.
        head = model.cls.predictions if name == "bert-untied" else model.lm_head
        head.bias.data.copy_(head.decoder.bias)
    return model


def save_model(name: str, model: Any, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size="100KB" if name.startswith("llama") else "1GB")
    if name == "internlm":
        config = {key: CONFIGS[name][key] for key in [*SHAPE, "max_position_embeddings"]}
        config |= {
            "model_type": "internlm",
            "vocab_size": VOCAB,
            "rotary": {"base": 10000, "type": "dynamic"},
        }
        (folder / "config.json").write_text(json.dumps(config))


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


def errors_between(ours: Result, theirs: Result) -> dict[str, float]:
    """Relative errors. A gradient that is zero in exact arithmetic, as a key's bias has without RoPE, is
    only rounding noise on both sides, and is measured against the median gradient instead."""
    errors = {"loss": abs(ours.loss / theirs.loss - 1)}
    typical = torch.stack([each.norm() for each in theirs.gradients.values()]).median()
    if unmatched := ours.gradients.keys() ^ theirs.gradients.keys():
        return errors | dict.fromkeys(unmatched, float("inf"))
    for name, expected in theirs.gradients.items():
        scale = typical if name.endswith(("key.bias", "k_lin.bias")) else expected.norm()
        errors[name] = ((ours.gradients[name] - expected).norm() / scale).item()
    return errors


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
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            named_base = load_model(
                peft.PeftConfig.from_pretrained(place / "adapter").base_model_name_or_path
            )
            adapted = peft.PeftModel.from_pretrained(named_base, place / "adapter", is_trainable=True)
        merged, _, complaints = load_export(place / "merged")
        faults += [f"PEFT warns: {warning.message}" for warning in caught] + complaints
        compare(f"the {start} adapter in PEFT", place / "run", adapted)
        compare(f"the {start} adapter, read back", place / "adapter", adapted)
        compare(f"the {start} adapter, merged", place / "run", merged)
        if abs(reference_result(merged, batch).loss / reference_result(base, batch).loss - 1) < TOLERANCE:
            faults.append(f"the {start} adapter changes nothing")
    faults += [f"{key} is off by {error:.1e}" for key, error in errors.items() if not error < TOLERANCE]
    return f"largest relative error {max(errors.values()):.1e}", faults


def check(programs: Programs, name: str, device: str, folder: Path) -> tuple[str, list[str]]:
    """Returns a summary, and the faults."""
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
    faults = [f"{key} is off by {error:.1e}" for key, error in errors.items() if not error < TOLERANCE]

    programs.run("quaver", "export", folder / "model", "--out", folder / "again")
    faults += [
        f"the export differs in {key}" for key in export_differences(model.state_dict(), folder / "again")
    ]
    faults += check_training_and_export(programs, {"from": "model"}, batch, folder)
    return f"largest relative error {max(errors.values()):.1e}", faults


def main() -> int:
    known = [*CONFIGS, *OWN_MODELS, *LORA_CASES, *MUON_CASES]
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
