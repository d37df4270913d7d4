"""Twenty FP32 steps of `optimizer.kind: muon` against Muon and AdamW written in PyTorch."""

import json
from pathlib import Path
from typing import Any

import torch
from reference import Programs, load_model, reference_loss

STEPS = 20
TOLERANCE = 1e-3
# It is one sample and its last target, so that every step reads the same.
TEXT = b"A quaver lasts half as long as a crotchet"
COEFFICIENTS = [
    (7.9867, -21.651, 15.2143),
    (3.8694, -2.7082, 0.4913),
    (3.3281, -2.4041, 0.4703),
    (2.3433, -1.6592, 0.3941),
]
OPTIMIZER: dict[str, Any] = {
    "kind": "muon",
    "lr": 0.003,
    "matrix_lr": 0.005,
    "embedding_lr": 0.01,
    "head_lr": 0.002,
    "weight_decay": 0.1,
    "betas": [0.8, 0.95],
    "eps": 1e-6,
    "momentum": 0.95,
    "first_momentum": 0.85,
    "momentum_warmup": 10,
    "schedule": "linear",
    "warmup": 0,
    "min_lr": 0,
    "clip": 1,
}


def orthogonalized(matrix: torch.Tensor) -> torch.Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / matrix.norm()
    for a, b, c in COEFFICIENTS:
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x.T if tall else x


def train_reference(model: Any) -> list[float]:
    """Returns each step's loss."""
    tokens = torch.tensor([list(TEXT)])
    batch = {"tokens": tokens[:, :-1], "targets": tokens[:, 1:]}
    matrices = [each for each in model.model.layers.parameters() if each.dim() == 2]
    momenta = [torch.zeros_like(each) for each in matrices]
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    groups = [
        {"params": [each for each in model.parameters() if each.dim() == 1], "peak": OPTIMIZER["lr"]},
        {"params": [table], "peak": OPTIMIZER["embedding_lr"]},
        {"params": [] if head is table else [head], "peak": OPTIMIZER["head_lr"]},
    ]
    adam = torch.optim.Adam(groups, betas=tuple(OPTIMIZER["betas"]), eps=OPTIMIZER["eps"])
    losses = []
    for step in range(STEPS):
        model.zero_grad()
        loss = reference_loss(model, batch)
        loss.backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(model.parameters(), OPTIMIZER["clip"])
        share = 1 - (step + 1) / STEPS
        for group in adam.param_groups:
            group["lr"] = group["peak"] * share
        adam.step()
        first, last = OPTIMIZER["first_momentum"], OPTIMIZER["momentum"]
        beta = first + (last - first) * min(step / OPTIMIZER["momentum_warmup"], 1)
        rate = OPTIMIZER["matrix_lr"] * share
        with torch.no_grad():
            for weight, momentum in zip(matrices, momenta, strict=True):
                momentum.lerp_(weight.grad, 1 - beta)
                scale = max(1, weight.shape[0] / weight.shape[1]) ** 0.5
                weight.mul_(1 - rate * OPTIMIZER["weight_decay"])
                weight.sub_(orthogonalized(weight.grad.lerp(momentum, beta)), alpha=rate * scale)
    return losses


def check_muon(programs: Programs, device: str, folder: Path) -> tuple[str, list[str]]:
    """`folder` has a decoder in `model`. Each tensor's error is a share of the way that it went."""
    (folder / "text.txt").write_bytes(TEXT)
    config = {
        "run": {"dir": "run", "device": device},
        "model": {"from": "model"},
        "data": {
            "train": "text.txt",
            "tokenizer": "bytes",
            "sequence": len(TEXT) - 1,
            "validation_fraction": 0,
            "cache": "cache",
        },
        "train": {"steps": STEPS, "batch": 1, "eval_every": 0},
        "optimizer": OPTIMIZER,
        "precision": {"dtype": "fp32"},
        "fp8": {"enabled": False},
    }
    (folder / "train.yaml").write_text(json.dumps(config))
    programs.run("quaver", "train", folder / "train.yaml")
    programs.run("quaver", "export", folder / "run", "--out", folder / "trained")
    lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    our_losses = [line["loss"] for line in lines if "loss" in line]

    model = load_model(folder / "model")
    start = {name: each.detach().clone() for name, each in model.named_parameters()}
    losses = train_reference(model)
    ours = load_model(folder / "trained").state_dict()
    errors = {
        name: ((ours[name] - each).norm() / (each - start[name]).norm()).item()
        for name, each in model.named_parameters()
    }
    errors["a loss"] = max(abs(mine / theirs - 1) for mine, theirs in zip(our_losses, losses, strict=True))
    faults = [f"{key} is off by {error:.1e}" for key, error in errors.items() if not error < TOLERANCE]
    return f"largest relative error {max(errors.values()):.1e} after {STEPS} steps", faults
