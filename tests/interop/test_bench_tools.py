"""Checks the sweeps of tools/bench: their corpus, their records and their arithmetic."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "tools/bench"
sys.path.insert(0, str(TOOLS))

from corpus import documents, write_documents  # noqa: E402
from records import latest  # noqa: E402
from tables import ceiling, convergence_table, speed_table  # noqa: E402

TINY = ["model.layers=1", "model.hidden=32", "model.heads=2", "model.ffn=32", "run.device=cpu"]


class BenchToolsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.texts = [f"def f{n}(x):\n    return x + {n}\n" * 8 for n in range(40)]
        for n, text in enumerate(self.texts):
            (self.folder / f"m{n}.py").write_text(text)

    def sweep(self, script, *arguments, settings=()):
        out = self.folder / "results.json"
        command = [sys.executable, TOOLS / script, "--quaver", os.environ["QUAVER"], "--out", out, *arguments]
        command += [f"--set={setting}" for setting in (*TINY, *settings)]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertTrue(out.exists(), done.stderr)
        return done, {record["id"]: record for record in json.loads(out.read_text())}

    def on_text(self, script, *arguments, settings=()):
        texts = documents([self.folder])
        for name, characters in (("validation", 300), ("trunk", 3000), ("train", 3000)):
            self.assertTrue(write_documents(self.folder / f"{name}.jsonl", texts, characters))
        options = [f"--text={self.folder}", "--tokenizer=bytes"]
        settings = ["data.sequence=16", "train.batch=2", f"data.cache={self.folder}/cache", *settings]
        return self.sweep(script, *options, *arguments, settings=settings)

    def test_the_corpus_has_each_readable_source_once_in_a_fixed_shuffled_order(self):
        (self.folder / "copy.py").write_text(self.texts[0])
        (self.folder / "empty.py").write_text("\n")
        (self.folder / "latin.py").write_bytes(b"# caf\xe9\n")
        (self.folder / "dangling.py").symlink_to("absent")
        first, again = (list(documents([self.folder])) for _ in range(2))
        self.assertCountEqual(first, self.texts)
        self.assertEqual(first, again)
        self.assertNotEqual(first, sorted(first))

    def test_convergence_pairs_branches_of_one_trunk_and_goes_on_after_a_failure(self):
        # Only the blockwise recipe refuses fast accumulation.
        settings = ["fp8.fast_accumulation=[true,true,true]"]
        done, runs = self.on_text(
            "convergence.py", "--steps=40", "llama:blockwise,bf16,fp8", settings=settings
        )
        self.assertEqual(done.returncode, 1)
        self.assertIn("fast_accumulation", runs["llama:blockwise"]["error"])
        trunk, bf16, fp8 = (runs[f"llama:{name}"]["val_loss"] for name in ("trunk", "bf16", "fp8"))
        self.assertLess(max(bf16, fp8), trunk - 0.1)
        self.assertNotEqual(fp8, bf16)
        self.assertIn(f"{fp8 - bf16:+.4f}", done.stdout)

    def test_convergence_refuses_to_repeat_a_short_corpus(self):
        _, runs = self.on_text("convergence.py", "--steps=120", "llama:bf16")
        self.assertIn("too little text", runs["llama:trunk"]["error"])

    def test_the_race_times_the_recipe_and_its_rivals(self):
        settings = ["model.head_dim=16", "model.vocab=null"]
        done, runs = self.on_text(
            "race.py", "--tokens=960", "recipe", "untied", "llama-adamw-3e-4", settings=settings
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        recipe, untied, adamw = runs.values()
        self.assertEqual([run["tokens"] for run in runs.values()], [960] * 3)
        self.assertLess(max(recipe["val_loss"], untied["val_loss"]), adamw["val_loss"])
        self.assertIn(f"{recipe['elapsed_s']:.1f} | {recipe['val_loss']:.4f}", done.stdout)

    def test_compare_adds_to_its_results_and_keeps_the_profile(self):
        settings = ["model.vocab=64", "data.sequence=16", "train.batch=2", "train.micro_batch=2"]
        for engine in ("fp8", "bf16"):
            done, runs = self.sweep(
                "compare.py", "gpt2-124m", f"--runs={engine}", "--profile", settings=settings
            )
            self.assertEqual(done.returncode, 0, done.stderr)
        for engine in ("fp8", "bf16"):
            bounds = {ceiling(op | {"bytes": 0})[1] for op in runs[f"gpt2-124m:{engine}"]["profile"]}
            self.assertEqual("FP8 rate" in bounds, engine == "fp8")

    def test_compare_times_real_training_and_reports_a_run_that_ends_early(self):
        options = ["gpt2-124m", "--runs=train", "--steps=3", f"--sources={self.folder}", "--characters=4000"]
        settings = ["model.vocab=512", "data.sequence=16", "train.batch=2"]
        done, runs = self.sweep("compare.py", *options, settings=settings)
        self.assertEqual(done.returncode, 1)
        self.assertIn("does not divide train.batch", runs["gpt2-124m:train"]["error"])
        done, runs = self.sweep("compare.py", *options, settings=[*settings, "train.micro_batch=2"])
        self.assertEqual(done.returncode, 0, done.stderr)
        run = runs["gpt2-124m:train"]
        self.assertEqual(len(run["losses"]), 5)
        self.assertAlmostEqual(run["tokens_per_s"] * run["step_s"], 32)

    def test_a_rerun_replaces_a_record_unless_it_fails(self):
        failed, old, new = {"id": "a", "error": "x"}, {"id": "a", "loss": 2}, {"id": "a", "loss": 1}
        self.assertEqual(latest([failed, old, new, failed]), [new])

    def test_a_branch_is_held_to_its_own_twin_in_bf16(self):
        losses = {"trunk": 3, "bf16": 2, "O2": 2.004, "muon-bf16": 1.9, "muon-fp8": 1.906}
        shared = {"model": "m", "tokens": 1, "skipped_steps": 0}
        runs = [
            shared | {"id": f"m:{name}", "branch": name, "val_loss": loss} for name, loss in losses.items()
        ]
        gaps = [row.split("|")[5].strip() for row in convergence_table(runs).splitlines()[2:]]
        self.assertEqual(gaps, ["", "", "+0.0040", "", "+0.0060, too far"])

    def test_a_ceiling_is_the_slower_of_memory_and_arithmetic(self):
        for op, size, expected in [
            ("gemm e5m2 1x1x1 +activate_grad", 1.5e12, (1, "FP8 rate")),
            ("gemm e4m3 1x1x1 +activate", 6e12, (2, "memory")),
            ("attention 1x1", 0, (1279 / 686, "16-bit rate")),
        ]:
            self.assertEqual(ceiling({"op": op, "flops": 1279e12, "bytes": size}), expected)

    def test_speeds_are_compared_only_on_the_same_card(self):
        run = {"case": "a", "step_s": 1, "micro_batch": 1, "peak_bytes": 0, "device": "H100"}
        quaver, torch = (
            run | {"engine": "fp8", "tokens_per_s": 300},
            run | {"engine": "torch", "tokens_per_s": 200},
        )
        self.assertIn("| 1.50 |", speed_table([quaver, torch]))
        self.assertNotIn("1.50", speed_table([quaver, torch | {"device": "H200"}]))
