"""One batch through a Hugging Face folder, in `transformers` and in Quaver."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

BUILD = Path(__file__).parents[2] / "build"
FP32 = ["precision.dtype=fp32", "fp8.enabled=false"]
NO_TARGET = -1  # Quaver's; transformers has -100

ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert", "modernbert")

Tensors = dict[str, torch.Tensor]
transformers.logging.disable_progress_bar()


def load_tensors(file: Path) -> Tensors:
    """By the names that they have in a loaded model, where GPT-NeoX's head has another than in files."""
    return {name.replace("embed_out.", "lm_head."): each for name, each in load_file(file).items()}


@dataclass(frozen=True)
class Result:
    loss: float
    gradients: Tensors


@dataclass(frozen=True)
class Programs:
    build: Path

    def run(self, program: str, *arguments: object) -> str:
        command = [str(self.build / program), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{' '.join(command)} exited with status {result.returncode}:\n{result.stderr}")
        return result.stdout

    def loss_and_gradients(self, model: Path | str, batch: Tensors, overrides: list[str]) -> Result:
        """`batch` has the fields of Quaver's Batch."""
        return self._take_pass("train", model, batch, overrides)

    def evaluate(self, model: Path | str, batch: Tensors, overrides: list[str]) -> float:
        """The loss by the pass that `quaver eval` takes."""
        return self._take_pass("evaluate", model, batch, overrides).loss

    def _take_pass(self, kind: str, model: Path | str, batch: Tensors, overrides: list[str]) -> Result:
        with tempfile.TemporaryDirectory() as temporary:
            batch_file, out = Path(temporary, "batch"), Path(temporary, "out")
            save_file({name: field.int().contiguous() for name, field in batch.items()}, batch_file)
            self.run("checks/loss_and_gradients", kind, model, batch_file, out, *overrides)
            gradients = load_tensors(out)
        return Result(gradients.pop("loss").item(), gradients)


def model_class(model_type: str) -> Any:
    others = dict.fromkeys(ENCODERS, transformers.AutoModelForMaskedLM)
    others["t5"] = transformers.AutoModelForSeq2SeqLM
    return others.get(model_type, transformers.AutoModelForCausalLM)


def load_model(folder: Path | str) -> Any:
    model_type = transformers.AutoConfig.from_pretrained(folder).model_type
    return model_class(model_type).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def load_export(folder: Path) -> tuple[Any, Any, list[str]]:
    """The model, its tokenizer, and the warnings that loading them gave."""
    handler = BufferingHandler(capacity=1000)
    transformers.logging.add_handler(handler)
    model, tokenizer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    transformers.logging.remove_handler(handler)
    warnings = [f"transformers warns: {record.getMessage()}" for record in handler.buffer]
    # transformers 5 says this of every T5 v1.1, the published ones included, whatever its config has.
    if model.config.model_type == "t5" and not model.config.scale_decoder_outputs:
        warnings = [warning for warning in warnings if "so we will NOT tie them" not in warning]
    return model, tokenizer, warnings


def reference_loss(model: Any, batch: Tensors) -> torch.Tensor:
    """What `transformers` makes of a batch in Quaver's form."""
    tokens = batch["tokens"]
    inputs = {"input_ids": tokens}
    if "lengths" in batch:
        inputs["attention_mask"] = (torch.arange(tokens.shape[1]) < batch["lengths"][:, None]).long()
    if "token_types" in batch and hasattr(model.config, "type_vocab_size"):
        inputs["token_type_ids"] = batch["token_types"]
    if "decoder_tokens" in batch:
        inputs["decoder_input_ids"] = batch["decoder_tokens"]
    logits = model.eval()(**inputs).logits
    if "predicted" in batch:
        logits = logits[torch.arange(len(tokens))[:, None], batch["predicted"]]
    targets = batch["targets"].flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, ignore_index=NO_TARGET)


def reference_result(model: Any, batch: Tensors) -> Result:
    model.zero_grad()
    loss = reference_loss(model, batch)
    loss.backward()
    return Result(
        loss.item(), {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    )


def export_differences(original: Tensors, export: Path) -> list[str]:
    """The exported tensors that are not bit for bit those of `original`."""
    exported = {name: each for file in export.glob("*.safetensors") for name, each in load_tensors(file).items()}
    if not exported:
        return ["no tensors"]
    return [
        name
        for name, each in exported.items()
        if name not in original or not each.float().equal(original[name])
    ]
