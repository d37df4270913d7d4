"""Tiny random models of every family with unusual settings, and tiny tokenizers for them."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from reference import model_class

# The vocabulary holds the byte tokenizer's, and like the other sizes it needs padding.
VOCAB = 363

GPT2 = {"model_type": "gpt2", "n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 40}
SHAPE = {"hidden_size": 48, "num_attention_heads": 6, "num_hidden_layers": 2, "intermediate_size": 88}
BERT = {"model_type": "bert", **SHAPE, "max_position_embeddings": 40, "type_vocab_size": 3}
T5 = {
    "model_type": "t5", "d_model": 40, "num_heads": 3, "d_kv": 16, "d_ff": 88, "num_layers": 2,
    "num_decoder_layers": 3, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 20,
}  # fmt: skip
LLAMA = {"model_type": "llama", **SHAPE, "num_key_value_heads": 2, "max_position_embeddings": 64}
LLAMA3_ROPE = {
    "rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 32,
}  # fmt: skip
YARN_ROPE = {
    "rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 16,
    "beta_fast": 2, "beta_slow": 0.2,
}  # fmt: skip
LONG_ROPE = {
    "rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 6.0],
}  # fmt: skip
WINDOW = {"use_sliding_window": True, "sliding_window": 9}
PHI3 = LLAMA | {"model_type": "phi3", "sliding_window": 11, "rope_parameters": LONG_ROPE}
NEOX = {"model_type": "gpt_neox", **SHAPE, "num_attention_heads": 3, "max_position_embeddings": 40}
CONFIGS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2,
    "gpt2-untied": GPT2
    | {
        "tie_word_embeddings": False,
        "scale_attn_weights": False,
        "n_inner": 72,
        "activation_function": "relu",
    },
    "bert": BERT,
    "bert-untied": BERT | {"tie_word_embeddings": False},
    "t5-v1.0": T5,
    "t5-v1.1": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "llama": LLAMA,
    "llama-tied-biased": LLAMA
    | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 12},
    "llama-linear-rope": LLAMA
    | {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.5}},
    "llama-dynamic-rope": LLAMA
    | {
        "max_position_embeddings": 16,
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 2.0},
    },
    "llama-llama3-rope": LLAMA | {"rope_parameters": LLAMA3_ROPE},
    # transformers has InternLM only as remote code. It is Llama with biases in attention, so that stands in.
    "internlm": LLAMA | {"num_key_value_heads": 6, "attention_bias": True},
    "qwen2": LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen2-yarn-window": LLAMA
    | WINDOW
    | {"model_type": "qwen2", "max_window_layers": 1, "rope_parameters": YARN_ROPE},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 12, "attention_bias": True},
    "olmo2": LLAMA | {"model_type": "olmo2"},
    "gemma3": LLAMA
    | {
        "model_type": "gemma3_text", "head_dim": 12, "query_pre_attn_scalar": 20, "num_hidden_layers": 3,
        "sliding_window": 6, "sliding_window_pattern": 2, "rope_theta": 400.0, "rope_local_base_freq": 30.0,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    },
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 7, "head_dim": 12},
    "phi3-short": PHI3 | {"original_max_position_embeddings": 40},
    "phi3-long": PHI3 | {"original_max_position_embeddings": 16},
    "smollm3": LLAMA
    | WINDOW
    | {"model_type": "smollm3", "num_hidden_layers": 3, "no_rope_layers": [1, 0, 1]},
    "gpt_neox": NEOX,
    "gpt_neox-serial": NEOX
    | {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 0.625, "rotary_emb_base": 70},
    "roberta": BERT | {"model_type": "roberta", "max_position_embeddings": 41},
    "xlm-roberta-untied": BERT
    | {
        "model_type": "xlm-roberta",
        "pad_token_id": 256,
        "max_position_embeddings": 300,
        "tie_word_embeddings": False,
    },
    "distilbert": {
        "model_type": "distilbert", "dim": 48, "n_heads": 3, "n_layers": 2, "hidden_dim": 88,
        "max_position_embeddings": 40, "activation": "silu",
    },
    "modernbert": {
        "model_type": "modernbert", **SHAPE, "num_hidden_layers": 3, "local_attention": 10,
        "global_attn_every_n_layers": 2, "global_rope_theta": 300.0, "local_rope_theta": 20.0,
        "cls_token_id": 1, "sep_token_id": 2,
    },
}  # fmt: skip


def random_model(name: str, kind: Any = None, **changes: Any) -> Any:
    """Every tensor is random, biases and norms too, so that two that are swapped cannot pass."""
    options = {"vocab_size": VOCAB, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0} | CONFIGS[name]
    config = transformers.AutoConfig.for_model(**options | changes)
    model = (kind or model_class(config.model_type)).from_config(config, attn_implementation="eager")
    if name == "t5-v1.1":  # transformers ties every new T5, though the published v1.1 models are not tied
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for parameter_name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and parameter_name.endswith("weight")
        parameter.data.normal_(mean=1 if is_gain else 0, std=0.15)
    if name.endswith(("bert-untied", "roberta-untied")):
        # This bias goes unused, and an export writes the decoder's in its place.
        head = model.cls.predictions if name == "bert-untied" else model.lm_head
        head.bias.data.copy_(head.decoder.bias)
    return model


def save_model(name: str, model: Any, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size="100KB" if name.startswith("llama") else "1GB")
    if name == "internlm":
        config = {key: CONFIGS[name][key] for key in [*SHAPE, "max_position_embeddings"]}
        config |= {
            "model_type": "internlm",
            "vocab_size": VOCAB,
            "rotary": {"base": 10000, "type": "dynamic"},
        }
        (folder / "config.json").write_text(json.dumps(config))


def save_tokenizer(model_type: str, folder: Path) -> Any:
    """One of the kind that the family's published models have, trained on this file."""
    text = Path(__file__).read_text().splitlines()
    made: Any
    if model_type in ("bert", "distilbert"):
        roles = {role + "_token": f"[{role.upper()}]" for role in ("pad", "cls", "sep", "unk", "mask")}
        made = tokenizers.BertWordPieceTokenizer()
        made.train_from_iterator(text, 300, special_tokens=list(roles.values()), show_progress=False)
        made.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    else:
        names = ["<pad>", "<s>", "</s>", "<mask>", "<|im_start|>", "<|im_end|>"]
        roles = {"eos_token": "</s>"}
        made = tokenizers.ByteLevelBPETokenizer()
        made.train_from_iterator(text, 350, special_tokens=names, show_progress=False)
        if model_type in ("roberta", "modernbert"):
            roles |= {"pad_token": "<pad>", "cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
            made.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    inputs = ["input_ids", "attention_mask", *(["token_type_ids"] if model_type == "bert" else [])]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(made.to_str()), model_input_names=inputs, **roles
    )
    tokenizer.save_pretrained(folder)
    return tokenizer
