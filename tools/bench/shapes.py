"""The shape of a benchmark, from its config in configs/bench."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import yaml

# Their baselines are the models of `transformers`.
TRANSFORMERS_FAMILIES = ("qwen3", "gemma3", "modernbert")


@dataclass(frozen=True)
class Shape:
    """The fields have the names of their config keys."""

    family: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    tied: bool
    sequence: int
    batch: int
    micro_batch: int
    target_sequence: int = 0
    predictions: int = 0
    head_dim: int = 0
    window: int = 0
    rope_theta: float = 10000
    dropout: float = 0
    attention_dropout: float = 0
    rank: int = 0  # of LoRA

    @property
    def tokens_per_step(self) -> int:
        return self.batch * (self.sequence + self.target_sequence)


def read_shape(config: Path, settings: Iterable[str] = ()) -> Shape:
    """Applies settings of the form SECTION.KEY=VALUE. Keys that are no part of a shape are ignored."""
    sections = yaml.safe_load(config.read_text())
    values = {key: value for name in ("model", "data", "train") for key, value in sections[name].items()}
    for setting in settings:
        path, _, value = setting.partition("=")
        values[path.partition(".")[2]] = yaml.safe_load(value)
    values.setdefault("kv_heads", values["heads"])
    values.setdefault("tied", values["family"] in ("gpt", "bert"))
    return Shape(**{field.name: values[field.name] for field in fields(Shape) if field.name in values})
