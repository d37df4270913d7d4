#!/usr/bin/env python3
"""Prints the loss that transformers gives a decoder on a shard of 2-byte tokens, in Quaver's windows."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

HEADER_BYTES, COUNT_OFFSET = 64, 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("shard", type=Path)
    parser.add_argument("--sequence", type=int, default=1024)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (count,) = np.fromfile(args.shard, "<u8", 1, offset=COUNT_OFFSET)
    ids = torch.tensor(
        np.fromfile(args.shard, "<u2", count, offset=HEADER_BYTES).astype(np.int64), device=device
    )
    windows = ids.unfold(0, args.sequence + 1, args.sequence)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16).to(device)
    total = 0.0
    with torch.inference_mode():
        for batch in windows.split(16):
            logits = model(batch[:, :-1]).logits.float()
            total += torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="sum"
            ).item()
    print(json.dumps({"export_class": type(model).__name__, "export_loss": total / windows[:, 1:].numel()}))


if __name__ == "__main__":
    main()
