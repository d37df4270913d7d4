"""Reads a run folder with the libraries that define its formats."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import xxhash
import yaml
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

CONFIG = """
run: {dir: run, device: cpu}
model: {layers: 1, hidden: 32, heads: 2}
data: {train: corpus.txt, sequence: 32}
train: {steps: 12, batch: 2, eval_every: 4, checkpoint_every: 4}
"""


class RunFolderTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (folder / "corpus.txt").write_text("A quaver is half a crotchet. " * 100)
        (folder / "tiny.yaml").write_text(CONFIG)
        cls.folder = folder / "run"
        train = [os.environ["QUAVER"], "train", folder / "tiny.yaml", "--json"]
        subprocess.run([*train, "--set", "train.stop_at=8"], check=True, capture_output=True)
        # Steps 5 to 8 are taken again, at another rate, so that stale points would show.
        shutil.rmtree(cls.folder / "checkpoints/step-8")
        subprocess.run([*train, "--set", "optimizer.lr=0.01"], check=True, capture_output=True)

    def test_tensorboard_shows_each_step_once_with_the_values_of_the_metrics(self):
        lines = [json.loads(line) for line in (self.folder / "metrics.jsonl").read_text().splitlines()]
        events = EventAccumulator(str(self.folder / "tensorboard")).Reload()
        for tag, key, steps in [
            ("train/loss", "loss", range(1, 13)),
            ("train/grad_norm", "grad_norm", range(1, 13)),
            ("train/lr", "lr", range(1, 13)),
            ("train/tokens", "tokens", range(1, 13)),
            ("train/epoch", "epoch", range(1, 13)),
            ("validation/loss", "val_loss", [4, 8, 12]),
        ]:
            values = [float(np.float32(line[key])) for line in lines if key in line]
            shown = [(event.step, event.value) for event in events.Scalars(tag)]
            self.assertEqual(shown, list(zip(steps, values, strict=True)), tag)

    def test_the_manifest_lists_every_file_with_its_size_and_hash(self):
        checkpoint = self.folder / "checkpoints/step-12"
        files = {
            path.name: {"bytes": path.stat().st_size, "xxh3": xxhash.xxh3_64_hexdigest(path.read_bytes())}
            for path in checkpoint.iterdir()
            if path.name != "manifest.json"
        }
        self.assertEqual(json.loads((checkpoint / "manifest.json").read_text())["files"], files)

    def test_pyyaml_reads_small_numbers_as_numbers(self):
        for file in ("config.yaml", "checkpoints/step-12/config.yaml"):
            config = yaml.safe_load((self.folder / file).read_text())
            self.assertEqual((config["optimizer"]["eps"], config["model"]["norm_eps"]), (1e-8, 1e-5))

    def test_safetensors_loads_the_weights_and_their_moments(self):
        weights = load_file(self.folder / "checkpoints/step-12/model.safetensors")
        optimizer = load_file(self.folder / "checkpoints/step-12/optimizer.safetensors")
        self.assertEqual(optimizer["step"], 12)
        self.assertIn((128, 32), [weight.shape for weight in weights.values()])
        for name, weight in weights.items():
            self.assertTrue(np.isfinite(weight).all(), name)
            self.assertEqual(optimizer[f"{name}.second_moment"].shape, weight.shape, name)
