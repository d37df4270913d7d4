"""The cases of transformers_parity.py for `model.task`: from records to gradients, scores and exports."""

import json
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from reference import (
    FP32,
    TOLERANCE,
    Programs,
    beyond_tolerance,
    errors_between,
    export_differences,
    load_adapter,
    load_export,
    load_model,
    result_of,
    write_records,
)
from tiny_models import CONFIGS, random_model, save_tokenizer

Record = dict[str, Any]
Case = Callable[[Programs, str, Path], tuple[str, list[str]]]

SEQUENCE = 24
WORDS = [
    "the",
    "model",
    "has",
    "random",
    "tensors,",
    "a",
    "Größe",
    "of",
    "unusual",
    "settings",
    "and",
    "tiny",
    "vocabulary",
]
LABELS = {"classify": ["bad", "fair", "good"], "tag": ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]}
KINDS = {
    "classify": transformers.AutoModelForSequenceClassification,
    "tag": transformers.AutoModelForTokenClassification,
}


def random_records(task: str, has_pairs: bool) -> list[Record]:
    """Some are too long for the sequence."""
    draws = random.Random(1)
    records: list[Record] = []
    for index in range(12):
        words = draws.choices(WORDS, k=index + 1)
        if task == "tag":
            records.append({"tokens": words, "tags": draws.choices(LABELS[task], k=len(words))})
            continue
        records.append({"text": " ".join(words), "label": LABELS[task][index % 3]})
        if has_pairs and index % 2:
            records[-1]["text_pair"] = " ".join(draws.choices(WORDS, k=draws.randint(1, 9)))
    return records


def logits_and_targets(model: Any, tokenizer: Any, record: Record) -> tuple[torch.Tensor, list[int]]:
    """A row for the text, or for each word that is not cut off."""
    options = {"truncation": True, "max_length": SEQUENCE, "return_tensors": "pt"}
    if "text" in record:
        logits = model.eval()(**tokenizer(record["text"], record.get("text_pair"), **options)).logits
        return logits, [LABELS["classify"].index(record["label"])]
    # The space does what add_prefix_space would, and WordPiece ignores it.
    inputs = tokenizer([" " + word for word in record["tokens"]], is_split_into_words=True, **options)
    words = inputs.word_ids()
    seen = sorted(set(words) - {None})
    logits = model.eval()(**inputs).logits[0, [words.index(word) for word in seen]]
    return logits, [LABELS["tag"].index(record["tags"][word]) for word in seen]


def label_loss(model: Any, tokenizer: Any, records: list[Record]) -> torch.Tensor:
    rows = [logits_and_targets(model, tokenizer, record) for record in records]
    targets = torch.tensor([target for _, own in rows for target in own])
    return torch.nn.functional.cross_entropy(torch.cat([logits for logits, _ in rows]), targets)


def entities(tags: list[str]) -> set[tuple[int, int, str]]:
    found = set()
    for first, tag in enumerate(tags):
        if tag != "O" and (tag[0] == "B" or first == 0 or tags[first - 1][2:] != tag[2:]):
            last = first
            while tags[last + 1 : last + 2] == ["I" + tag[1:]]:
                last += 1
            found.add((first, last, tag[2:]))
    return found


def expected_scores(task: str, truth: list[list[str]], guesses: list[list[str]]) -> dict[str, float]:
    pairs = [pair for rows in zip(truth, guesses, strict=True) for pair in zip(*rows, strict=True)]
    if task == "tag":
        real, guessed = (
            {(row, *entity) for row, tags in enumerate(rows) for entity in entities(tags)}
            for rows in (truth, guesses)
        )
        f1 = [2 * len(real & guessed) / (len(real) + len(guessed))]
    else:
        f1 = [
            2 * pairs.count((label, label)) / sum(pair.count(label) for pair in pairs)
            for label in LABELS[task]
        ]
    return {"accuracy": sum(one == other for one, other in pairs) / len(pairs), "f1": sum(f1) / len(f1)}


def check_scores(programs: Programs, ours: Path, config: Path, model: Any, tokenizer: Any) -> list[str]:
    """What `eval` and `generate` say of the records beside `config`."""
    records = [json.loads(line) for line in config.with_name("records.jsonl").read_text().splitlines()]
    task = "classify" if "text" in records[0] else "tag"
    with torch.no_grad():
        rows = [logits_and_targets(model, tokenizer, record) for record in records]
        expected = {"val_loss": label_loss(model, tokenizer, records).item()}
    guesses = [[LABELS[task][each] for each in logits.argmax(1)] for logits, _ in rows]
    expected |= expected_scores(task, [[LABELS[task][each] for each in own] for _, own in rows], guesses)
    scores = json.loads(programs.run("quaver", "eval", config, "--model", ours, "--json"))
    faults = beyond_tolerance(
        {f"{ours.name}'s {key}": abs(scores[key] - each) for key, each in expected.items()}
    )
    replies = programs.replies(ours, records, f"--set=data.sequence={SEQUENCE}", "--batch=5")
    labels = [[each for each in reply.get("labels", [reply.get("label")]) if each] for reply in replies]
    return faults + ([] if labels == guesses else [f"{ours.name} gives {labels}, and transformers {guesses}"])


def check_pipeline(programs: Programs, task: str, folder: Path) -> list[str]:
    texts = ["the tiny model", "a"]
    name = "text-classification" if task == "classify" else "token-classification"
    results = transformers.pipeline(name, folder)(texts, batch_size=2)
    if task == "tag":
        return (
            [] if all(each["entity"] in LABELS[task] for row in results for each in row) else ["other tags"]
        )
    return [
        f"the pipeline gives {theirs}, and Quaver {ours}"
        for ours, theirs in zip(
            programs.replies(folder, [{"text": each} for each in texts]), results, strict=True
        )
        if ours["label"] != theirs["label"] or abs(ours["score"] - theirs["score"]) > TOLERANCE
    ]


def check_labels(
    task: str, name: str, changes: dict[str, Any], programs: Programs, device: str, folder: Path
) -> tuple[str, list[str]]:
    """A classifier of `transformers`, then ones that Quaver makes of a base model, whole and by LoRA."""
    kind, model_type = KINDS[task], CONFIGS[name]["model_type"]
    named = {"id2label": dict(enumerate(LABELS[task]))}
    tokenizer = save_tokenizer(model_type, folder / "base")
    tokenizer.save_pretrained(folder / "theirs")
    changes = changes | {"pad_token_id": 2 if tokenizer.pad_token_id is None else tokenizer.pad_token_id}
    random_model(name, **changes).save_pretrained(folder / "base")
    model = random_model(name, kind, **named, **changes)
    model.save_pretrained(folder / "theirs")
    records = random_records(task, has_pairs=model_type in ("bert", "roberta", "gpt2"))
    file = write_records(folder / "records.jsonl", records)

    overrides = [*FP32, f"run.device={device}", f"data.sequence={SEQUENCE}", "train.micro_batch=4"]
    errors = errors_between(
        programs.loss_and_gradients(folder / "theirs", file, overrides),
        result_of(model, label_loss(model, tokenizer, records)),
    )
    programs.run("quaver", "export", folder / "theirs", "--out", folder / "again")
    faults = beyond_tolerance(errors)
    faults += [
        f"the export differs in {key}" for key in export_differences(model.state_dict(), folder / "again")
    ]

    sections: dict[str, dict[str, Any]] = {
        "model": {"from": "base", "task": task},
        "data": {"train": file.name, "validation": file.name, "sequence": SEQUENCE},
    }
    for run, extra in {"whole": {}, "lora": {"lora": {"rank": 2}}}.items():
        programs.train(folder, run, sections | extra)
        programs.run("quaver", "export", folder / run, "--out", folder / f"{run}-export")
    trained, exported, complaints = load_export(folder / "whole-export", kind)
    faults += complaints + check_scores(programs, folder / "whole", folder / "whole.yaml", trained, exported)
    faults += check_pipeline(programs, task, folder / "whole-export")

    adapted, complaints = load_adapter(folder / "lora-export", load_model(folder / "base", kind, **named))
    faults += complaints + check_scores(
        programs, folder / "lora-export", folder / "lora.yaml", adapted, tokenizer
    )
    settings = peft.LoraConfig(
        task_type="SEQ_CLS" if task == "classify" else "TOKEN_CLS",
        target_modules=adapted.peft_config["default"].target_modules,
        fan_in_fan_out=model_type == "gpt2",
        init_lora_weights=False,
    )
    own = peft.get_peft_model(load_model(folder / "theirs", kind), settings)
    own.save_pretrained(folder / "peft")
    loss = programs.loss_and_gradients(folder / "peft", file, overrides).loss
    errors["PEFT's adapter"] = abs(loss / label_loss(own, tokenizer, records).item() - 1)
    faults += beyond_tolerance({"PEFT's adapter": errors["PEFT's adapter"]})
    return f"largest relative error {max(errors.values()):.1e}", faults


def preference_records(as_chats: bool) -> list[Record]:
    """With a prompt, or with that in front of both answers."""
    draws = random.Random(1)
    records = []
    for index in range(8):
        prompt, chosen, rejected = (
            " ".join([first, *draws.choices(WORDS, k=draws.randint(0, 4))]) for first in ("so", " yes", " no")
        )
        parts: Record = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        if as_chats:
            parts = {
                key: [{"role": "user" if key == "prompt" else "assistant", "content": text.strip()}]
                for key, text in parts.items()
            }
        implicit = {key: parts["prompt"] + parts[key] for key in ("chosen", "rejected")}
        records.append({"parts": parts} | (implicit if index % 2 else parts))
    return records


def answer_log_probability(model: Any, tokenizer: Any, prompt: Any, answer: Any) -> torch.Tensor:
    if isinstance(prompt, list):
        prompt = f"<|im_start|>user\n{prompt[0]['content']}<|im_end|>\n<|im_start|>assistant\n"
        answer = answer[0]["content"] + "<|im_end|>"
    else:
        answer += tokenizer.eos_token
    ids = torch.tensor(tokenizer.encode(prompt + answer))
    chances = model.eval()(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None])
    return torch.sum(chances[len(tokenizer.encode(prompt)) - 1 :])


def check_preference(
    name: str, lora: bool, programs: Programs, device: str, folder: Path
) -> tuple[str, list[str]]:
    """A few steps move the model away from its reference, so that every pair has a margin of its own."""
    start, beta = random_model(name), 0.3
    start.save_pretrained(folder / "base")
    tokenizer = save_tokenizer(start.config.model_type, folder / "base")
    records = preference_records(as_chats=lora)
    file = write_records(folder / "records.jsonl", records)
    sections: dict[str, dict[str, Any]] = {
        "model": {"from": "base", "task": "preference", "preference_beta": beta},
        "data": {"train": file.name, "validation": file.name, "sequence": 64, "chat_format": "chatml"},
        "optimizer": {"lr": 3e-3 if lora else 2e-4},
        "lora": {"rank": 4 if lora else 0},
    }
    programs.train(folder, "run", sections)
    programs.run(
        "quaver", "export", folder / "run", "--out", folder / "tuned", *(["--merge-lora"] if lora else [])
    )
    model, _, faults = load_export(folder / "tuned")

    def lead(of: Any, parts: Record) -> torch.Tensor:
        chosen, rejected = (
            answer_log_probability(of, tokenizer, parts["prompt"], parts[key])
            for key in ("chosen", "rejected")
        )
        return chosen - rejected

    margins = torch.stack(
        [beta * (lead(model, each["parts"]) - lead(start, each["parts"]).detach()) for each in records]
    )
    theirs = result_of(model, -torch.nn.functional.logsigmoid(margins).mean())
    ours = programs.loss_and_gradients(folder / "run", file, [f"run.device={device}", "train.micro_batch=2"])
    errors = {"loss": abs(ours.loss / theirs.loss - 1)} if lora else errors_between(ours, theirs)
    scores = json.loads(programs.run("quaver", "eval", folder / "run.yaml", "--json"))
    first = json.loads((folder / "run" / "metrics.jsonl").read_text().splitlines()[0])
    errors |= {
        "val_loss": abs(scores["val_loss"] / theirs.loss - 1),
        "accuracy": abs(scores["accuracy"] - (margins > 0).float().mean().item()),
        "the first loss": abs(first["loss"] - 0.6931472),
    }
    if margins.std() < 0.05:
        faults.append("the margins are too alike to tell a wrong weight")
    return f"largest relative error {max(errors.values()):.1e}", faults + beyond_tolerance(errors)


TASK_CASES: dict[str, Case] = {
    **{
        f"classify-{name}": partial(check_labels, "classify", name, {})
        for name in ("bert", "roberta", "distilbert", "gpt2", "qwen3")
    },
    "classify-modernbert": partial(check_labels, "classify", "modernbert", {"classifier_pooling": "mean"}),
    **{f"tag-{name}": partial(check_labels, "tag", name, {}) for name in ("bert", "roberta", "modernbert")},
    "preference": partial(check_preference, "qwen3", False),
    "preference-lora-chats": partial(check_preference, "llama-tied-biased", True),
}
