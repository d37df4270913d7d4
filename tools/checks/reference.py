"""One batch through a Hugging Face folder, in `transformers` and in Quaver."""

import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file, save_file

BUILD = Path(__file__).parents[2] / "build"
FP32 = ["precision.dtype=fp32", "fp8.enabled=false"]
TOLERANCE = 1e-4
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
        return self.run_with_log(program, *arguments).stdout

    def run_with_log(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.build / program), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{' '.join(command)} exited with status {result.returncode}:\n{result.stderr}")
        return result

    def train(self, folder: Path, name: str, sections: dict[str, dict[str, Any]]) -> str:
        """Takes three large steps in FP32, into the run folder `name`. Returns the log."""
        usual: dict[str, dict[str, Any]] = {
            "run": {"dir": name, "device": "cpu"},
            "train": {"steps": 3, "batch": 4, "eval_every": 0},
            "optimizer": {"lr": 0.003, "warmup": 0},
            "precision": {"dtype": "fp32"},
            "fp8": {"enabled": False},
        }
        config = usual | {key: usual.get(key, {}) | section for key, section in sections.items()}
        (folder / f"{name}.yaml").write_text(json.dumps(config))
        return self.run_with_log("quaver", "train", folder / f"{name}.yaml").stderr

    def replies(self, model: Path | str, records: list[dict[str, Any]], *options: object) -> list[Any]:
        """Those of `generate --prompts`, greedy and in FP32."""
        with tempfile.TemporaryDirectory() as temporary:
            prompts = write_records(Path(temporary, "prompts.jsonl"), records)
            settings = [f"--set={each}" for each in [*FP32, "run.device=cpu"]]
            lines = self.run(
                "quaver", "generate", model, "--prompts", prompts, "--temperature=0", *settings, *options
            )
        return [json.loads(line) for line in lines.split("\n")[:-1]]

    def loss_and_gradients(self, model: Path | str, batch: Tensors | Path, overrides: list[str]) -> Result:
        """`batch` has the fields of Quaver's Batch, or is a file of records."""
        return self._take_pass("train", model, batch, overrides)

    def evaluate(self, model: Path | str, batch: Tensors, overrides: list[str]) -> float:
        """The loss by the pass that `quaver eval` takes."""
        return self._take_pass("evaluate", model, batch, overrides).loss

    def logits(self, model: Path | str, tokens: torch.Tensor, overrides: list[str]) -> torch.Tensor:
        """[tokens, vocabulary] of a decoder, for one sample."""
        return self._outputs("logits", model, {"tokens": tokens, "targets": tokens}, overrides)["logits"]

    def _take_pass(self, kind: str, model: Path | str, batch: Tensors | Path, overrides: list[str]) -> Result:
        gradients = self._outputs(kind, model, batch, overrides)
        return Result(gradients.pop("loss").item(), gradients)

    def _outputs(self, kind: str, model: Path | str, batch: Tensors | Path, overrides: list[str]) -> Tensors:
        with tempfile.TemporaryDirectory() as temporary:
            batch_file, out = Path(temporary, "batch"), Path(temporary, "out")
            if isinstance(batch, Path):
                batch_file = batch
            else:
                save_file({name: field.int().contiguous() for name, field in batch.items()}, batch_file)
            self.run("checks/loss_and_gradients", kind, model, batch_file, out, *overrides)
            return load_tensors(out)


def download(name: str) -> Path:
    """The folder of a published model, with its weights and whichever files its tokenizer has."""
    for file in ("tokenizer.json", "tokenizer_config.json", "vocab.txt"):
        with suppress(EntryNotFoundError):
            hf_hub_download(name, file)
    hf_hub_download(name, "model.safetensors")
    return Path(hf_hub_download(name, "config.json")).parent


def model_class(model_type: str) -> Any:
    others = dict.fromkeys(ENCODERS, transformers.AutoModelForMaskedLM)
    others["t5"] = transformers.AutoModelForSeq2SeqLM
    return others.get(model_type, transformers.AutoModelForCausalLM)


def load_model(folder: Path | str, kind: Any = None, **changes: Any) -> Any:
    model_type = transformers.AutoConfig.from_pretrained(folder).model_type
    return (kind or model_class(model_type)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", **changes
    )


def load_export(folder: Path, kind: Any = None) -> tuple[Any, Any, list[str]]:
    """The model, its tokenizer, and the warnings that loading them gave."""
    handler = BufferingHandler(capacity=1000)
    transformers.logging.add_handler(handler)
    model, tokenizer = load_model(folder, kind), transformers.AutoTokenizer.from_pretrained(folder)
    transformers.logging.remove_handler(handler)
    said = [f"transformers warns: {record.getMessage()}" for record in handler.buffer]
    # transformers 5 says this of every T5 v1.1, the published ones included, whatever its config has.
    if model.config.model_type == "t5" and not model.config.scale_decoder_outputs:
        said = [warning for warning in said if "so we will NOT tie them" not in warning]
    return model, tokenizer, said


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
    return result_of(model, reference_loss(model, batch))


def result_of(model: Any, loss: torch.Tensor) -> Result:
    model.zero_grad()
    loss.backward()
    return Result(
        loss.item(), {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    )


def export_differences(original: Tensors, export: Path) -> list[str]:
    """The exported tensors that are not bit for bit those of `original`."""
    exported = {
        name: each for file in export.glob("*.safetensors") for name, each in load_tensors(file).items()
    }
    if not exported:
        return ["no tensors"]
    return [
        name
        for name, each in exported.items()
        if name not in original or not each.float().equal(original[name])
    ]


def errors_between(ours: Result, theirs: Result) -> dict[str, float]:
    """Relative errors. A gradient that is zero in exact arithmetic, as a key's bias has without RoPE, is
    only rounding noise on both sides, and is measured against the median gradient instead."""
    errors = {"loss": abs(ours.loss / theirs.loss - 1)}
    typical = torch.stack([each.norm() for each in theirs.gradients.values()]).median()
    if unmatched := ours.gradients.keys() ^ theirs.gradients.keys():
        return errors | dict.fromkeys(unmatched, float("inf"))
    for name, expected in theirs.gradients.items():
        scale = typical if name.endswith(("key.bias", "k_lin.bias")) else expected.norm()
        errors[name] = ((ours.gradients[name] - expected).norm() / scale).item()
    return errors


def beyond_tolerance(errors: dict[str, float]) -> list[str]:
    return [f"{key} is off by {error:.1e}" for key, error in errors.items() if not error < TOLERANCE]


def load_adapter(folder: Path, base: Any) -> tuple[Any, list[str]]:
    """`base` with the adapter, and the warnings that PEFT gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        adapted = peft.PeftModel.from_pretrained(base, folder, is_trainable=True)
    return adapted, [f"PEFT warns: {warning.message}" for warning in caught]


def write_records(file: Path, records: list[dict[str, Any]]) -> Path:
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file
