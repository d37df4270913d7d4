#!/usr/bin/env python3
"""Compares `quaver tokenize` with transformers' `apply_chat_template`, on the templates that trl ships.

    tools/checks/chat_parity.py [PATTERN...] [--quaver build/quaver]

For each template and each chat that transformers accepts, the ids must be equal. The targets must hold each
answer and nothing of any other message, and where a template has generation tags they must be transformers'.
"""

import argparse
import datetime
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

TRL = "trl==1.20.0 --hash=sha256:c9ea686d4376dde9b3d69794d6e587831aa7df471316d52fd09c6ae5720c6f81"
# One template of each of these model lines. The pattern '*' takes all of them.
USUAL = [
    "cohere2", "deepseekv3", "deepseek_r1_distill", "gemma3", "gemma4", "glm4moe", "gptoss", "llama3",
    "llama3_1", "llama3_2", "mistral", "olmo3_instruct", "phi3", "phi4", "qwen2_5", "qwen3", "qwen3_coder",
    "qwen3_training", "smollm2",
]  # fmt: skip
PROMPT_BIT = 1 << 31
SPECIAL = re.compile(r"<[|\uff5c][^<>\s'\"]+>|<[a-z_]+\|>|<(?:start|end)_of_turn>|\[/?[A-Z_]{4,}\]")

Chat = dict[str, Any]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Today's <weather> in a café's town.",
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"type": "string", "description": "Its name"},
                "Days": {"type": "integer", "description": "How many"},
                "at": {"type": "array", "items": {"type": "number"}, "description": "Where"},
            },
            "required": ["town"],
        },
    },
}


def chats() -> list[Chat]:
    """Words of the answers start with `ans`, and those of other messages with `ask`."""

    def say(role: str, content: str | None, **more: object) -> Chat:
        return {"role": role, "content": content, **more}

    def call(town: str) -> Chat:
        arguments = {"town": town, "at": [48.856613, 1.0], "Days": 2, "exact": True}
        return {
            "id": "abcdefghi",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }

    def thought(text: str) -> dict[str, object]:
        return {"reasoning_content": text, "thinking": text}

    question, answer = say("user", "askone, naïve?\u00a0"), say("assistant", "ansone.")
    more = [say("user", " asktwo\n\n"), say("assistant", "\nanstwo 中文\u3000")]
    result = say("tool", '{"asksky": 1}', tool_call_id="abcdefghi", name="weather")
    return [
        {"messages": [question, answer]},
        {"messages": [say("system", "asksystem"), question, answer, *more]},
        {"messages": [question, {**answer, **thought("Early.")}, more[0], {**more[1], **thought("Late.")}]},
        {"messages": [question, say("assistant", "<think>\nHm.\n</think>\n\nansone"), *more]},
        {"messages": [question, answer], "chat_template_kwargs": {"enable_thinking": False}},
        {
            "messages": [question, say("assistant", "", tool_calls=[call("Zürich")]), result, answer],
            "tools": [WEATHER],
        },
        {
            "messages": [question, say("assistant", None, tool_calls=[call("A"), call("B's")])],
            "tools": [WEATHER],
        },
    ]


def templates(folder: Path, patterns: list[str]) -> Iterator[tuple[str, str]]:
    if not list(folder.glob("trl-1.20.0-*.whl")):
        with tempfile.NamedTemporaryFile("w") as pinned:
            print(TRL, file=pinned, flush=True)
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "--quiet",
                "--no-deps",
                "--disable-pip-version-check",
            ]
            subprocess.run([*pip, "--dest", str(folder), "--requirement", pinned.name], check=True)
    with zipfile.ZipFile(next(folder.glob("trl-1.20.0-*.whl"))) as wheel:
        for path in map(Path, sorted(wheel.namelist())):
            if path.suffix == ".jinja" and any(fnmatch(path.stem, pattern) for pattern in patterns):
                yield path.stem, wheel.read(str(path)).decode()


def write_tokenizer(source: str, folder: Path) -> Any:
    """A byte-level BPE that is trained on the template, with what looks like a control token in it as one."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    special = ["<s>", "</s>", *sorted(set(SPECIAL.findall(source)))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([source, "\n\n\n ansone anstwo " * 20], trainer)
    core.add_tokens(["<think>", "</think>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = source
    tokenizer.save_pretrained(folder)
    return tokenizer


def quaver_tokens(quaver: Path, folder: Path, chat: Chat) -> list[int] | str:
    """With PROMPT_BIT on those that are no targets; or else the error."""
    (folder / "chat.jsonl").write_text(json.dumps(chat))
    files: list[str | Path] = [folder / "chat.jsonl", "--tokenizer", folder, "--out", folder / "chat.tok"]
    date = f"data.chat_date={datetime.date.today()}"
    done = subprocess.run(
        [quaver, "tokenize", *files, "--set", date], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        return done.stderr.strip()
    return list(map(int, numpy.frombuffer((folder / "chat.tok").read_bytes()[64:-8], "<u4")))


def fault_of(tokenizer: Any, chat: Chat, expected: Any, tokens: list[int] | str) -> str | None:
    if isinstance(tokens, str):
        return f"refused: {tokens}"
    ids = [token & ~PROMPT_BIT for token in tokens]
    text = tokenizer.decode(ids)
    if ids != expected["input_ids"]:
        theirs = tokenizer.decode(expected["input_ids"])
        at = next(
            (i for i, pair in enumerate(zip(text, theirs, strict=False)) if pair[0] != pair[1]), len(theirs)
        )
        return f"other ids: {text[max(at - 30, 0) : at + 40]!r}, not {theirs[max(at - 30, 0) : at + 40]!r}"
    targets = tokenizer.decode([token for token in tokens if token < PROMPT_BIT])
    if "assistant_masks" in expected:
        is_right = [int(token < PROMPT_BIT) for token in tokens] == expected["assistant_masks"]
    else:
        answers = [*re.findall(r"ans(?:one|two)", text), *re.findall(r"48\.856613", text)]
        is_right = not re.search("ask(one|two|system|sky)", targets) and all(
            targets.count(word) == text.count(word) for word in answers
        )
    return None if is_right else f"other targets: {targets!r} of {chat['messages'][-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=USUAL, help="of the templates' names")
    parser.add_argument("--quaver", type=Path, default=Path("build/quaver"), help="the executable")
    parser.add_argument("--downloads", type=Path, default=Path("build/deps"), help="where trl is kept")
    arguments = parser.parse_args()
    names = equal = with_tools = faults = 0
    for name, source in templates(arguments.downloads, arguments.patterns):
        names += 1
        with tempfile.TemporaryDirectory() as scratch:
            tokenizer = write_tokenizer(source, Path(scratch))
            has_tags = re.search(r"\{%-?\s*generation\s*-?%\}", source) is not None
            for number, chat in enumerate(chats()):
                options = {"tools": chat.get("tools"), **chat.get("chat_template_kwargs", {})}
                try:
                    expected = tokenizer.apply_chat_template(
                        chat["messages"], return_dict=True, return_assistant_tokens_mask=has_tags, **options
                    )
                except Exception:  # a template refuses a chat with any kind of error
                    continue
                tokens = quaver_tokens(arguments.quaver, Path(scratch), chat)
                if fault := fault_of(tokenizer, chat, expected, tokens):
                    faults += 1
                    print(f"FAIL {name}, chat {number}: {fault}", flush=True)
                else:
                    equal += 1
                    with_tools += "tools" in chat
    print(f"{names} templates: {equal} chats are equal, {with_tools} of them with tools; {faults} are not")
    return 0 if equal > 0 and faults == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
