#!/usr/bin/env python3
"""Compares Quaver with `transformers` on two published classifiers, which it downloads, and real text.

In FP32 both must give every sentence and every word the same label, with the same probability within 0.001.

    tools/checks/classifier_parity.py CORPUS
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from reference import BUILD, Programs, download, load_model
from tasks_parity import KINDS

MODELS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classify",
    "dslim/bert-base-NER": "tag",
}


def expected_labels(model: Any, tokenizer: Any, task: str, sentence: str) -> list[tuple[str, float]]:
    if task == "classify":
        logits = model(**tokenizer(sentence, return_tensors="pt")).logits
    else:
        inputs = tokenizer(sentence.split(), is_split_into_words=True, return_tensors="pt")
        words = inputs.word_ids()
        logits = model(**inputs).logits[0, [words.index(word) for word in sorted(set(words) - {None})]]
    return [(model.config.id2label[int(row.argmax())], row.max().item()) for row in logits.softmax(1)]


def check(programs: Programs, name: str, sentences: list[str]) -> bool:
    folder, task = download(name), MODELS[name]
    model, tokenizer = load_model(folder, KINDS[task]), transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        theirs = [label for each in sentences for label in expected_labels(model, tokenizer, task, each)]
    ours = []
    for reply in programs.replies(name, [{"text": each} for each in sentences]):
        labels = (
            zip(reply["labels"], reply["scores"], strict=True) if task == "tag" else [tuple(reply.values())]
        )
        ours += [label for label in labels if label[0] is not None]
    same = sum(one[0] == other[0] for one, other in zip(ours, theirs, strict=True))
    gap = max(abs(one[1] - other[1]) for one, other in zip(ours, theirs, strict=True))
    kinds = len({label for label, _ in theirs})
    print(f"{name}: {same} of {len(theirs)} labels agree, of {kinds} kinds; probabilities within {gap:.1e}")
    return same == len(theirs) and gap < 1e-3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text file")
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--build", type=Path, default=BUILD, help="the build folder")
    arguments = parser.parse_args()
    pieces = arguments.corpus.read_text(encoding="utf-8").replace("\n", " ").split(". ")
    sentences = [piece.strip() + "." for piece in pieces if 40 < len(piece) < 200]
    chosen = sentences[:: max(len(sentences) // arguments.sentences, 1)][: arguments.sentences]
    results = [check(Programs(arguments.build), name, chosen) for name in MODELS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
