"""Benchmark shapes as `transformers` models with random weights, to run under autocast.

They are spared what `transformers` would do beyond Quaver's work. The residual stream is BF16, there is no
cache of keys, only the masked positions reach a masked model's head, and the head is one graph with its loss.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional


def shared_keys(shape: Shape) -> dict[str, Any]:
    return {
        "vocab_size": shape.vocab,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.ffn,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.sequence,
        "tie_word_embeddings": shape.tied,
        "attn_implementation": "sdpa",
        **{f"{token}_token_id": None for token in ("pad", "bos", "eos")},
    }


def decoder_keys(shape: Shape) -> dict[str, Any]:
    heads = {"num_key_value_heads": shape.kv_heads, "head_dim": shape.head_dim}
    return shared_keys(shape) | heads | {"use_cache": False}


def qwen3(shape: Shape) -> tuple[nn.Module, nn.Module]:
    rope = {"rope_type": "default", "rope_theta": shape.rope_theta}
    model = transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(**decoder_keys(shape), rope_parameters=rope)
    )
    return model.model, model.lm_head


def gemma3(shape: Shape) -> tuple[nn.Module, nn.Module]:
    own = {"sliding_window": shape.window, "query_pre_attn_scalar": shape.head_dim}
    model = transformers.Gemma3ForCausalLM(transformers.Gemma3TextConfig(**decoder_keys(shape), **own))
    return model.model, model.lm_head


def modernbert(shape: Shape) -> tuple[nn.Module, nn.Module]:
    own = {"local_attention": 2 * (shape.window - 1), "cls_token_id": None, "sep_token_id": None}
    model = transformers.ModernBertForMaskedLM(transformers.ModernBertConfig(**shared_keys(shape), **own))
    return model.model, nn.Sequential(model.head, model.decoder)


# Each gives a body and a head.
FAMILIES: dict[str, Callable[[Shape], tuple[Any, nn.Module]]] = {
    "qwen3": qwen3,
    "gemma3": gemma3,
    "modernbert": modernbert,
}


class HeadLoss(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(x).float(), targets)


class TransformersModel(nn.Module):
    """Its forward draws random tokens and returns the loss."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        if shape.rank or shape.dropout or shape.attention_dropout:
            raise ValueError(f"the baseline of {shape.family} has neither LoRA nor dropout")
        self.shape = shape
        self.body, head = FAMILIES[shape.family](shape)
        self.loss = HeadLoss(head)
        self.embedding().register_forward_hook(lambda _module, _inputs, output: output.bfloat16())

    def embedding(self) -> nn.Module:
        return self.body.embeddings if self.shape.family == "modernbert" else self.body.embed_tokens

    def compiled_parts(self) -> list[nn.Module]:
        last_norm = self.body.final_norm if self.shape.family == "modernbert" else self.body.norm
        return [*self.body.layers, last_norm, self.loss]

    def draw(self, *size: int) -> Tensor:
        return torch.randint(self.shape.vocab, size, device=self.body.device)

    def forward(self) -> Tensor:
        x = self.body(input_ids=self.draw(self.shape.micro_batch, self.shape.sequence)).last_hidden_state
        rows = x[:, : self.shape.predictions or None].reshape(-1, x.size(-1))
        return self.loss(rows, self.draw(rows.size(0)))
