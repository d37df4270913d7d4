"""Checks tools/bench/scaling.py, on a tiny model and the CPU."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "tools/bench/scaling.py"
TINY = ["model.layers=1", "model.hidden=32", "model.heads=2", "model.ffn=32", "model.vocab=512"]
TINY += ["data.sequence=16", "train.batch=8", "train.micro_batch=1", "run.device=cpu"]
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none -np"


class ScalingToolTest(unittest.TestCase):
    def sweep(self, ranks):
        out = Path(self.enterContext(tempfile.TemporaryDirectory())) / "scaling.json"
        command = [sys.executable, SCRIPT, "gpt2-124m", "--quaver", os.environ["QUAVER"], "--out", out]
        command += ["--gpus=8", f"--launcher={MPIRUN} {ranks}", *(f"--set={setting}" for setting in TINY)]
        done = subprocess.run(command, capture_output=True, text=True)
        return done, {run["id"].removeprefix("gpt2-124m: "): run for run in json.loads(out.read_text())}

    def test_measured_and_simulated_figures_stand_side_by_side(self):
        done, runs = self.sweep("{ranks}")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual([run["simulated"] for run in runs.values()], [False, True, True, False])
        self.assertEqual(runs["simulated, half bandwidth"]["links"]["port_bytes_per_s"], 24e9)
        kept = runs["measured"]["tokens_per_s"] / 8 / runs["one GPU"]["tokens_per_s"]
        self.assertTrue(done.stdout.endswith(f"({kept:.1%}) |\n"), done.stdout)

    def test_a_launcher_that_starts_too_few_ranks_gives_no_figure(self):
        done, runs = self.sweep("2")
        self.assertEqual(done.returncode, 1)
        self.assertEqual(runs["measured"]["error"], "2 ranks ran, and not 8")
