"""The cases of transformers_parity.py about what an export does elsewhere, beyond giving the same loss."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from reference import (
    FP32,
    Programs,
    beyond_tolerance,
    load_adapter,
    load_export,
    load_model,
    reference_loss,
    write_records,
)
from tasks_parity import Case
from tiny_models import CONFIGS, random_model, save_tokenizer

TEXT = {"train": __file__, "sequence": 32}


def unmet(conditions: dict[str, bool]) -> list[str]:
    return [f"not so: {claim}" for claim, holds in conditions.items() if not holds]


def save_base(name: str, folder: Path, **changes: Any) -> tuple[Any, Any]:
    model = random_model(name, **changes)
    model.save_pretrained(folder / "base")
    return model, save_tokenizer(model.config.model_type, folder / "base")


def check_stop_ids(programs: Programs, _device: str, folder: Path) -> tuple[str, list[str]]:
    """A base model learns to chat, and its source is then gone."""
    model, tokenizer = save_base("llama", folder)
    model.generation_config.update(eos_token_id=[2, 340], do_sample=True, top_k=7)
    model.save_pretrained(folder / "base")
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "the model"}]
    write_records(folder / "chats.jsonl", [{"messages": chat}] * 8)
    data = {"train": "chats.jsonl", "sequence": 32, "chat_format": "chatml"}
    programs.train(folder, "run", {"model": {"from": "base"}, "data": data, "train": {"steps": 30}})
    shutil.rmtree(folder / "base")
    programs.run("quaver", "export", folder / "run", "--out", folder / "export")
    tuned, _, faults = load_export(folder / "export")
    prompt = tokenizer("<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n", return_tensors="pt")
    answer = tuned.generate(**prompt, max_new_tokens=20, do_sample=False)[0, prompt.input_ids.shape[1] :]
    settings = tuned.generation_config
    return "it stops by itself", faults + unmet(
        {
            "the answer ends with its turn": tokenizer.decode(answer) == "the model<|im_end|>",
            "the source's settings last": {2, 340} <= set(settings.eos_token_id) and settings.top_k == 7,
            "Quaver stops there too, without --chat": programs.replies(
                folder / "export", [{"prompt": tokenizer.decode(prompt.input_ids[0])}]
            )[0]["completion"]
            == "the model",
        }
    )


def check_pooler(programs: Programs, _device: str, folder: Path) -> tuple[str, list[str]]:
    """It outlasts masked training and its source, and a classifier starts from it."""
    source, _ = save_base("bert", folder, kind=transformers.AutoModelForPreTraining)
    programs.train(folder, "run", {"model": {"from": "base"}, "data": TEXT})
    shutil.rmtree(folder / "base")
    write_records(folder / "records.jsonl", [{"text": "a", "label": index % 2} for index in range(8)])
    sections: dict[str, dict[str, Any]] = {
        "model": {"from": "run", "task": "classify"},
        "data": {"train": "records.jsonl"},
        "optimizer": {"lr": 0},
    }
    programs.train(folder, "classifier", sections)
    conditions = {}
    for run in ("run", "classifier"):
        programs.run("quaver", "export", folder / run, "--out", folder / f"{run}-export")
        pooler = transformers.AutoModel.from_pretrained(folder / f"{run}-export").pooler.dense
        conditions[f"{run} has the source's pooler"] = all(
            torch.equal(*pair)
            for pair in zip(pooler.parameters(), source.bert.pooler.dense.parameters(), strict=True)
        )
    return "it is kept", unmet(conditions)


def check_foreign_tokenizer(programs: Programs, _device: str, folder: Path) -> tuple[str, list[str]]:
    """Beside any decoder, a byte-level BPE gives the ids of training, or else the export warns."""
    tokenizer = save_tokenizer("gpt2", folder / "tokenizer")
    transformers.Qwen2Tokenizer.from_pretrained(folder / "tokenizer").save_pretrained(
        folder / "qwen2-tokenizer"
    )
    text = "In 1987 it's 250.\n\n  Cafe\u0301"
    ids = torch.tensor([tokenizer.encode(text)])
    batch = {"tokens": ids[:, :-1], "targets": ids[:, 1:]}
    conditions, errors = {}, {}
    families = ["qwen2", "qwen3", "mistral", "gemma3", "phi3", "olmo2", "smollm3", "gpt_neox"]
    for run, family, source in [
        *((each, each, "tokenizer") for each in families),
        ("own", "qwen2", "qwen2-tokenizer"),
    ]:
        shape = {"family": family, "layers": 1, "hidden": 32, "heads": 2}
        if family == "qwen3":
            shape |= {"head_dim": 128, "tied": False, "embedding_std": 1, "init": "fan_in", "zero_head": True}
        programs.train(folder, run, {"model": shape, "data": TEXT | {"tokenizer": source}})
        log = programs.run_with_log(
            "quaver", "export", folder / run, "--out", folder / f"{run}-export"
        ).stderr
        model, exported, _ = load_export(folder / f"{run}-export")
        trained = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / source / "tokenizer.json"))
        conditions[f"{run} warns exactly if its ids differ"] = ("not Qwen2's" in log) == (
            exported.encode(text) != trained.encode(text)
        )
        errors[run] = abs(
            programs.evaluate(folder / run, batch, FP32) / reference_loss(model, batch).item() - 1
        )
    return f"largest relative error {max(errors.values()):.1e}", unmet(conditions) + beyond_tolerance(errors)


def check_added_tokens(name: str, programs: Programs, _device: str, folder: Path) -> tuple[str, list[str]]:
    """One token takes a spare row, and two need new ones."""
    known = len(save_tokenizer(CONFIGS[name]["model_type"], folder / "base"))
    base, tokenizer = save_base(name, folder, vocab_size=known + 1)
    added = ["<tool>", "model", "é é", "</tool>"]
    tokenizer.add_tokens([transformers.AddedToken(each, normalized=False) for each in added])
    text = "a <tool>é é</tool>remodelled"
    write_records(folder / "records.jsonl", [{"text": text * 3}] * 20)
    sections: dict[str, dict[str, Any]] = {
        "model": {"from": "base", "add_tokens": added},
        "data": {"train": "records.jsonl", "sequence": 32},
    }
    extras: dict[str, dict[str, Any]] = {"still": {"optimizer": {"lr": 0}}, "lora": {"lora": {"rank": 2}}}
    for run, extra in extras.items():
        programs.train(folder, run, sections | extra)
        programs.run("quaver", "export", folder / run, "--out", folder / f"{run}-export")
    grown, exported, faults = load_export(folder / "still-export")
    conditions = {"the ids are those of add_tokens": exported.encode(text) == tokenizer.encode(text)}
    for key, before in base.state_dict().items():
        if len(before) == known + 1:
            means = before[:known].mean(0).expand(len(tokenizer) - known, *before.shape[1:])
            conditions[f"{key} grows by means"] = torch.allclose(
                grown.state_dict()[key], torch.cat([before[:known], means]), atol=1e-6
            )

    resized = load_model(folder / "base")
    resized.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted, complaints = load_adapter(folder / "lora-export", resized)
    ids = torch.tensor([tokenizer.encode(text)])
    batch = {"tokens": ids[:, :-1], "targets": ids[:, 1:]}
    if name.startswith("bert"):
        batch |= {"predicted": torch.arange(ids.shape[1] - 1)[None], "token_types": 0 * batch["tokens"]}
    theirs = reference_loss(adapted, batch).item()
    errors = {
        each: abs(programs.evaluate(folder / each, batch, FP32) / theirs - 1)
        for each in ("lora", "lora-export")
    }
    rows = adapted.get_input_embeddings()(torch.tensor([known, len(tokenizer) - 1]))
    conditions["LoRA trains the new rows"] = not torch.allclose(rows[0], rows[1])
    conditions["the base is named"] = Path(
        json.loads((folder / "lora-export" / "adapter_config.json").read_text())["base_model_name_or_path"]
    ).samefile(folder / "base")
    # PEFT says the first of any tied model whose modules_to_save has the embedding. The second is the name
    # that transformers 4 has for GPT-NeoX's head, which is saved under both.
    expected = ("ensure_weight_tying", "keys: ['base_model.model.embed_out.weight']")
    faults += [each for each in complaints if not any(phrase in each for phrase in expected)]
    return f"largest relative error {max(errors.values()):.1e}", faults + unmet(
        conditions
    ) + beyond_tolerance(errors)


EXPORT_CASES: dict[str, Case] = {
    "stop-ids": check_stop_ids,
    "pooler": check_pooler,
    "foreign-tokenizer": check_foreign_tokenizer,
    **{f"added-tokens-{name}": partial(check_added_tokens, name) for name in ("gpt2", "gpt_neox", "bert")},
}
