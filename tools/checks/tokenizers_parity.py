#!/usr/bin/env python3
"""Compares `quaver tokenize` with the `tokenizers` and `sentencepiece` packages: ids, then CPU time.

    tools/checks/tokenizers_parity.py CORPUS... [--quaver build/quaver] [--only NAME] [--speed]

Published tokenizers are downloaded by hub name. Designs that have no small public model are trained here.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

SPEED_RUNS = 3
PUBLISHED = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Latin, accents, Greek to Arabic, Indic, Thai, Jamo, punctuation, kana, Han, Hangul, wide forms, emoji, rest.
BLOCKS = [
    (0x00, 0x7F), (0x80, 0x24F), (0x300, 0x36F), (0x370, 0x6FF), (0x900, 0xDFF), (0xE00, 0xE7F),
    (0x1100, 0x11FF), (0x1E00, 0x1FFF), (0x2000, 0x24FF), (0x3000, 0x33FF), (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3), (0xFB00, 0xFFFF), (0x1F1E6, 0x1F6FF), (0x10000, 0x10FFFF),
]  # fmt: skip
FRAGMENTS = [
    " ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", " \n ", "\u00a0", "\u200d", "\u2581", "'s", "'LL", "n't",
    "...", "the", "Hello", "WORLD", "1234567", "3.14", "aaaaa", "x" * 101, "<", "[", "##",
]  # fmt: skip
ADDED_TOKENS = ["<|endoftext|>", "<|im_start|>", "[MASK]", "[CLS]", "</s>", "<s>", "<extra_id_7>", "<left>"]


@dataclass(frozen=True)
class Case:
    name: str
    file: Path
    encode: Callable[[list[str]], list[list[int]]]
    # That library does not look for special tokens in the text, as Quaver and transformers do. It also sums
    # scores in FP32, so its versions order equally likely pieces (x xx, xx x) differently.
    is_sentencepiece: bool = False


def characters(first: int, last: int) -> Iterator[str]:
    return (chr(code) for code in range(first, last + 1) if not 0xD800 <= code <= 0xDFFF)


def random_texts(seed: int, count: int, fragments: list[str]) -> list[str]:
    generator = random.Random(seed)

    def run() -> str:
        if generator.random() < 0.55:
            return generator.choice(fragments)
        first, last = generator.choice(BLOCKS)
        return "".join(chr(generator.randint(first, last)) for _ in range(generator.randint(1, 5)))

    return ["a" + "".join(run() for _ in range(generator.randint(1, 120))) for _ in range(count)]


def every_character() -> list[str]:
    """Each code point of the planes in use, placed so that its class decides where words end."""
    starts = [*range(0, 0x34000, 64), *range(0xE0000, 0xE0200, 64)]
    texts = ["".join(f"a{each}'s " for each in characters(start, start + 63)) for start in starts]
    return [text for text in texts if text]


def json_case(name: str, file: Path) -> Case:
    tokenizer = Tokenizer.from_file(str(file))

    def encode(texts: list[str]) -> list[list[int]]:
        return [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    return Case(name, file, encode)


def byte_level(words: str, normalizer: Any, texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=normalizer is None))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def byte_fallback(normalizer: Any, pre_tokenizer: Any, texts: list[str]) -> Tokenizer:
    trained = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    specials = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=specials, limit_alphabet=500, show_progress=False
    )
    trained.train_from_iterator(texts, trainer)
    tokenizer = Tokenizer(trained.model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


DESIGNS: dict[str, Callable[[list[str]], Tokenizer]] = {
    "llama3-design": lambda texts: byte_level(LLAMA3_WORDS, None, texts),
    "qwen2-design": lambda texts: byte_level(LLAMA3_WORDS.replace("{1,3}", ""), normalizers.NFC(), texts),
    "llama2-design": lambda texts: byte_fallback(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None, texts
    ),
    "mistral-design": lambda texts: byte_fallback(
        None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), texts
    ),
}


def load_case(name: str, corpus: str, folder: Path) -> Case:
    if name in PUBLISHED:
        return json_case(name, Path(hf_hub_download(name, "tokenizer.json")))
    if name in DESIGNS:
        tokenizer = DESIGNS[name]([corpus[:300_000], *random_texts(0, 200, FRAGMENTS)])
        tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<left>", lstrip=True, single_word=True)])
        tokenizer.add_tokens([AddedToken("[MASK]", rstrip=True, normalized=True)])
        tokenizer.save(str(folder / f"{name}.json"))
        return json_case(name, folder / f"{name}.json")
    file = Path(hf_hub_download("google-t5/t5-small", "spiece.model"))
    return Case(name, file, sentencepiece.SentencePieceProcessor(model_file=str(file)).encode, True)


def run_quaver(quaver: Path, case: Case, texts: list[str], folder: Path, *options: str) -> tuple[str, float]:
    """Returns the standard output, and the CPU seconds of the whole command."""
    documents = folder / "documents.jsonl"
    documents.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    command = [quaver, "tokenize", documents, "--tokenizer", case.file, "--out", folder / "ids.bin", *options]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode != 0:
        sys.exit(f"{case.name}: quaver exited with status {result.returncode}:\n{result.stderr}")
    return result.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def count_differences(quaver: Path, case: Case, texts: list[str], folder: Path) -> int:
    output, _ = run_quaver(quaver, case, texts, folder, "--print-ids")
    ours = [[int(word) for word in line.split()] for line in output.splitlines()]
    differences = 0
    for text, actual, expected in zip(texts, ours, case.encode(texts), strict=True):
        if actual == expected or (case.is_sentencepiece and sorted(actual) == sorted(expected)):
            continue
        differences += 1
        if differences <= 3:
            at = next(at for at, pair in enumerate(zip_longest(actual, expected)) if pair[0] != pair[1])
            print(f"  id {at} of {text!a:.200}: {actual[at : at + 6]}, not {expected[at : at + 6]}")
    return differences


def compare_speed(quaver: Path, case: Case, texts: list[str], folder: Path) -> bool:
    """Quaver's time includes starting, loading the tokenizer and both files; the package's does not."""
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    ours = min(run_quaver(quaver, case, texts, folder)[1] for _ in range(SPEED_RUNS))
    theirs = min(
        timeit.repeat(lambda: case.encode(texts), timer=time.process_time, number=1, repeat=SPEED_RUNS)
    )
    print(f"  MB a CPU second: Quaver {megabytes / ours:.1f}, the package {megabytes / theirs:.1f}")
    return ours <= theirs


def main() -> int:
    names = [*PUBLISHED, *DESIGNS, "t5-sentencepiece"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+", type=Path, metavar="CORPUS", help="a UTF-8 text file")
    parser.add_argument("--quaver", type=Path, default=Path(__file__).parents[2] / "build" / "quaver")
    parser.add_argument("--only", action="append", choices=names, metavar="NAME", help="\n".join(names))
    parser.add_argument("--seed", type=int, default=1, help="of the random texts")
    parser.add_argument("--speed", action="store_true", help="also fail if `tokenizers` is faster")
    arguments = parser.parse_args()

    corpora = [path.read_text(encoding="utf-8") for path in arguments.corpora]
    pages = [corpus[start : start + 4000] for corpus in corpora for start in range(0, len(corpus), 4000)]
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in arguments.only or names:
            case = load_case(name, corpora[0], folder)
            fragments = FRAGMENTS if case.is_sentencepiece else FRAGMENTS + ADDED_TOKENS
            texts = [*random_texts(arguments.seed, 2000, fragments), *every_character()]
            texts += [page.replace("<unk>", "") for page in pages] if case.is_sentencepiece else corpora
            differences = count_differences(arguments.quaver, case, texts, folder)
            print(f"{name}: {len(texts) - differences} of {len(texts)} texts have the same ids", flush=True)
            failures += differences
            if arguments.speed and not case.is_sentencepiece:
                failures += not compare_speed(arguments.quaver, case, pages, folder)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
