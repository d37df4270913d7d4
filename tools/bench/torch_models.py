"""The model families in plain PyTorch: FP32 weights and a BF16 residual stream, to run under autocast.

A model's forward draws random tokens and returns the loss.
"""

import math

import torch
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional

BUCKETS, MAX_DISTANCE = 32, 128  # of T5's relative bias


def is_classic(shape: Shape) -> bool:
    """GPT and BERT have LayerNorm, biases and a plain MLP. The others have RMSNorm and a gated one."""
    return shape.family in ("gpt", "bert")


class Norm(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.inner = (nn.LayerNorm if is_classic(shape) else nn.RMSNorm)(shape.hidden, eps=1e-5)

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.float()).bfloat16()


class Attention(nn.Module):
    def __init__(self, shape: Shape, cross: bool = False) -> None:
        super().__init__()
        self.width = shape.hidden // shape.heads
        self.heads = [shape.heads, shape.kv_heads, shape.kv_heads]
        self.causal = shape.family not in ("bert", "t5")  # T5's decoder has its mask in the bias
        self.dropout = shape.attention_dropout
        self.scale = 1.0 if shape.family == "t5" else None
        bias = shape.family not in ("llama", "t5")
        keys_and_values = 2 * shape.kv_heads * self.width
        self.of_input = nn.Linear(shape.hidden, shape.hidden + (0 if cross else keys_and_values), bias)
        self.of_memory = nn.Linear(shape.hidden, keys_and_values, bias) if cross else None
        self.out = nn.Linear(shape.hidden, shape.hidden, bias and shape.family != "qwen2")

    def forward(
        self, x: Tensor, turns: Tensor | None = None, bias: Tensor | None = None, memory: Tensor | None = None
    ) -> Tensor:
        def by_head(y: Tensor) -> Tensor:
            return y.view(y.size(0), y.size(1), -1, self.width).transpose(1, 2)

        if self.of_memory is None:
            q, k, v = by_head(self.of_input(x)).split(self.heads, dim=1)
        else:
            q, (k, v) = by_head(self.of_input(x)), by_head(self.of_memory(memory)).chunk(2, dim=1)
        if turns is not None:
            q, k = rotated(q, turns), rotated(k, turns)
        grouped = self.heads[0] != self.heads[1]
        mixed = functional.scaled_dot_product_attention(
            q,
            k,
            v,
            attn_mask=bias,
            dropout_p=self.dropout,
            is_causal=self.causal,
            scale=self.scale,
            enable_gqa=grouped,
        )
        return self.out(mixed.transpose(1, 2).reshape(x.shape))


def rotated(x: Tensor, turns: Tensor) -> Tensor:
    """Rotate-half RoPE. `turns` is [2, sequence, width / 2]: cosines, then sines."""
    half = x.size(-1) // 2
    low, high = x[..., :half], x[..., half:]
    return torch.cat([low * turns[0] - high * turns[1], low * turns[1] + high * turns[0]], dim=-1).bfloat16()


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        classic = is_classic(shape)
        self.gated = not classic
        self.up = nn.Linear(shape.hidden, shape.ffn if classic else 2 * shape.ffn, classic)
        self.activation = nn.GELU("tanh") if classic or shape.family == "t5" else nn.SiLU()
        self.down = nn.Linear(shape.ffn, shape.hidden, classic)

    def forward(self, x: Tensor) -> Tensor:
        if not self.gated:
            return self.down(self.activation(self.up(x)))
        gate, value = self.up(x).chunk(2, dim=-1)
        return self.down(self.activation(gate) * value)


class Layer(nn.Module):
    def __init__(self, shape: Shape, cross: bool = False) -> None:
        super().__init__()
        self.post_norm = shape.family == "bert"
        self.drop = nn.Dropout(shape.dropout)
        self.attention, self.attention_norm = Attention(shape), Norm(shape)
        self.mlp, self.mlp_norm = Mlp(shape), Norm(shape)
        if cross:
            self.cross, self.cross_norm = Attention(shape, cross=True), Norm(shape)

    def forward(
        self, x: Tensor, turns: Tensor | None = None, bias: Tensor | None = None, memory: Tensor | None = None
    ) -> Tensor:
        if self.post_norm:
            x = self.attention_norm(x + self.drop(self.attention(x)))
            return self.mlp_norm(x + self.drop(self.mlp(x)))
        x = x + self.drop(self.attention(self.attention_norm(x), turns, bias))
        if memory is not None:
            x = x + self.drop(self.cross(self.cross_norm(x), memory=memory))
        return x + self.drop(self.mlp(self.mlp_norm(x)))


class Loss(nn.Module):
    """The last norm, the head and the cross entropy, in one graph so that FP32 logits are never stored."""

    def __init__(self, shape: Shape, embedding: nn.Embedding) -> None:
        super().__init__()
        dense = [nn.Linear(shape.hidden, shape.hidden), nn.GELU()] if shape.family == "bert" else []
        self.prepare = nn.Sequential(*dense, Norm(shape))
        self.head = nn.Linear(shape.hidden, embedding.num_embeddings, bias=False)
        if shape.tied:
            self.head.weight = embedding.weight

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(self.prepare(x)).float(), targets)


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(128 * math.ceil(shape.vocab / 128), shape.hidden)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.loss = Loss(shape, self.embedding)

    def compiled_parts(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Layer | Loss)]

    def draw(self, *size: int) -> Tensor:
        return torch.randint(self.shape.vocab, size, device=self.embedding.weight.device)

    def embed(self, length: int) -> Tensor:
        return self.embedding(self.draw(self.shape.micro_batch, length))

    def score(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.size(-1))
        return self.loss(rows, self.draw(rows.size(0)))


class LearnedPositions(Model):
    """GPT, and BERT, of whose positions only the masked ones reach the head."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.positions = nn.Parameter(0.02 * torch.randn(shape.sequence, shape.hidden))

    def forward(self) -> Tensor:
        x = (self.embed(self.shape.sequence) + self.positions).bfloat16()
        for layer in self.layers:
            x = layer(x)
        return self.score(x[:, : self.shape.predictions] if self.shape.family == "bert" else x)


class RotaryPositions(Model):
    """Llama, InternLM and Qwen2."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        half = shape.hidden // shape.heads // 2
        angles = torch.arange(shape.sequence)[:, None] / float(shape.rope_theta) ** (
            torch.arange(half) / half
        )
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()]))

    def forward(self) -> Tensor:
        x = self.embed(self.shape.sequence).bfloat16()
        for layer in self.layers:
            x = layer(x, self.turns)
        return self.score(x)


class RelativeBias(nn.Module):
    """T5's [1, heads, queries, keys] bias. Near distances have a bucket each, and far ones share."""

    def __init__(self, heads: int, length: int, causal: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(BUCKETS, heads)
        ahead = torch.arange(length)[None, :] - torch.arange(length)[:, None]
        a_side = BUCKETS if causal else BUCKETS // 2
        near, distance = a_side // 2, ahead.abs()
        far = (
            near + (near * torch.log(distance.clamp(min=near) / near) / math.log(MAX_DISTANCE / near)).long()
        )
        buckets = torch.where(distance < near, distance, far.clamp(max=a_side - 1))
        self.register_buffer("buckets", buckets if causal else buckets + a_side * (ahead > 0))
        self.register_buffer("mask", (ahead > 0) * (-1e4 if causal else 0.0))

    def forward(self) -> Tensor:
        return (self.table(self.buckets).permute(2, 0, 1) + self.mask).bfloat16().contiguous()[None]


class EncoderDecoder(Model):
    """T5 v1.1."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.memory_norm = Norm(shape)
        self.decoder = nn.ModuleList(Layer(shape, cross=True) for _ in range(shape.layers))
        self.encoder_bias = RelativeBias(shape.heads, shape.sequence, causal=False)
        self.decoder_bias = RelativeBias(shape.heads, shape.target_sequence, causal=True)

    def forward(self) -> Tensor:
        x, bias = self.embed(self.shape.sequence).bfloat16(), self.encoder_bias()
        for layer in self.layers:
            x = layer(x, None, bias)
        memory = self.memory_norm(x)
        x, bias = self.embed(self.shape.target_sequence).bfloat16(), self.decoder_bias()
        for layer in self.decoder:
            x = layer(x, None, bias, memory)
        return self.score(x)


class Adapted(nn.Module):
    """A frozen projection with a LoRA pair. A fused one gets a single pair, and in Quaver one a part."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down, self.up = (
            nn.Linear(base.in_features, rank, False),
            nn.Linear(rank, base.out_features, False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(x))


def adapt(model: Model, rank: int) -> None:
    model.requires_grad_(False).bfloat16()
    for block in [module for module in model.modules() if isinstance(module, Attention | Mlp)]:
        for name, child in list(block.named_children()):
            if isinstance(child, nn.Linear):
                setattr(block, name, Adapted(child, rank))


def make_model(shape: Shape) -> Model:
    kind = (
        EncoderDecoder if shape.family == "t5" else LearnedPositions if is_classic(shape) else RotaryPositions
    )
    model = kind(shape)
    if shape.rank > 0:
        adapt(model, shape.rank)
    return model
