#!/usr/bin/env python3
"""Times PyTorch BF16 training on a config of configs/bench, and prints what `quaver bench --json` does.

Each layer and the loss are compiled, attention is cuDNN's, and AdamW is fused, with FP32 state and clipping.
Qwen3, Gemma 3 and ModernBERT are the models of `transformers`.
"""

import argparse
import json
import os
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from records import Record
from shapes import TRANSFORMERS_FAMILIES, Shape, read_shape
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_models import make_model

STATE_BYTES = 16  # a parameter's weight, gradient and two moments


def attention_backends(shape: Shape) -> list[SDPBackend]:
    cudnn, flash = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION
    efficient = SDPBackend.EFFICIENT_ATTENTION  # the only fused kernel that gives a bias its gradient
    fused = [efficient, flash, cudnn] if shape.family == "t5" else [cudnn, flash, efficient]
    return [*fused, SDPBackend.MATH]


def baseline(shape: Shape) -> Any:
    if shape.family not in TRANSFORMERS_FAMILIES:
        return make_model(shape)
    from transformers_models import TransformersModel  # the other baselines need only PyTorch

    return TransformersModel(shape)


def measure(shape: Shape, steps: int, gpu: bool) -> Record:
    device = torch.device("cuda" if gpu else "cpu")
    with device:
        model = baseline(shape)
    # A part that fell back to eager code would flatter Quaver.
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    for module in model.compiled_parts():
        module.compile(dynamic=False, fullgraph=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)

    def step(passes: int) -> float:
        total = torch.zeros((), device=device)
        for _ in range(passes):
            with torch.autocast(device.type, torch.bfloat16):
                loss = model() / passes
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return total.item()  # waits for the whole step

    passes, seconds = shape.batch // shape.micro_batch, []
    with sdpa_kernel(attention_backends(shape), set_priority=True):
        for _ in range(2):  # compiles, then fills the allocator's cache with the optimizer's state in place
            step(min(passes, 2))
        for _ in range(steps):
            start = time.perf_counter()
            loss = step(passes)
            seconds.append(time.perf_counter() - start)
    host_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "tokens_per_s": shape.tokens_per_step / statistics.median(seconds),
        "step_s": statistics.median(seconds),
        "peak_bytes": torch.cuda.max_memory_allocated() if gpu else host_peak,
        "steps": steps,
        "loss": loss,
    }


def benchmark(shape: Shape, steps: int) -> Record:
    gpu = torch.cuda.is_available()
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in baseline(shape).parameters())
    record = {
        "device": torch.cuda.get_device_name() if gpu else "CPU",
        "torch": torch.__version__,
        "parameters": count,
        "micro_batch": shape.micro_batch,
    }
    memory = torch.cuda.mem_get_info()[1] if gpu else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if count * STATE_BYTES > memory:
        return record | {"does_not_fit": f"its state alone is {count * STATE_BYTES / 2**30:.0f} GiB"}
    try:
        return record | measure(shape, steps, gpu)
    except torch.OutOfMemoryError as error:
        return record | {"does_not_fit": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="changes the shape")
    parser.add_argument("--steps", type=int, default=5, help="steps to time, after the warm-up")
    args = parser.parse_args()
    shape = read_shape(args.config, args.set)
    if args.steps < 1 or shape.batch % shape.micro_batch != 0:
        parser.error("--steps must be 1 or more, and train.micro_batch must divide train.batch")
    print(json.dumps(benchmark(shape, args.steps)))


if __name__ == "__main__":
    main()
