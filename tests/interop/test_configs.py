"""Plans every config that Quaver ships, and compares its size with that of the published model."""

import json
import os
import subprocess
import unittest
from pathlib import Path

CONFIGS = Path(__file__).resolve().parents[2] / "configs"

# As `transformers` counts them, with the language model's head.
PARAMETERS = {
    "gpt2-124m": 124_439_808,
    "gpt2-355m": 354_823_168,
    "gpt2-774m": 774_030_080,
    "gpt2-1.5b": 1_557_611_200,
    "bert-base": 109_514_298,
    "bert-large": 335_174_458,
    "t5-small": 76_961_152,
    "t5-base": 247_577_856,
    "t5-large": 783_150_080,
    "t5-v1.0-base": 222_903_552,
    "llama-1b": 1_235_814_400,
    "qwen2-0.5b": 494_032_768,
    "internlm-7b": 7_321_948_160,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "qwen3-0.6b": 596_049_920,
    "gemma3-1b": 999_885_952,
    "modernbert-base": 149_655_232,
    "race": 123_554_304,
}
# The others take one.
RANKS = {"llama3-8b": 8, "llama3-70b": 64}


class ConfigsTest(unittest.TestCase):
    def test_every_config_fits_an_h100_and_has_its_published_size(self):
        paths = sorted(CONFIGS.rglob("*.yaml"))
        self.assertLessEqual(set(PARAMETERS), {path.stem for path in paths})
        for path in paths:
            with self.subTest(config=str(path.relative_to(CONFIGS))):
                ranks = ["--ranks", str(RANKS.get(path.stem, 1))]
                done = subprocess.run(
                    [os.environ["QUAVER"], "plan", path, "--json", *ranks], capture_output=True, text=True
                )
                self.assertEqual(done.returncode, 0, done.stderr)
                plan = json.loads(done.stdout)
                self.assertTrue(plan["fits"], done.stderr)
                if path.parent.name in ("full", "bench"):
                    self.assertEqual(plan["parameters"], PARAMETERS[path.stem])
                if path.stem in RANKS:
                    unchanged = [f"train.micro_batch={plan['micro_batch']}"]
                    self.assertEqual(plan["recommended"]["settings"], unchanged)
