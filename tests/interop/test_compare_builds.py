"""The comparison of two builds finds the smallest difference, and only those that matter."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "tools/checks/compare_builds.py"

# Quaver, and then a change to what it wrote.
ALTERED = """#!{python}
import pathlib, re, subprocess, sys
subprocess.run([{quaver!r}, *sys.argv[1:], *{options!r}], check=True)
if sys.argv[1] == "train":
    file = pathlib.Path("run") / {file!r}
    content = file.read_bytes()
    file.write_bytes({change})
"""


class CompareBuilds(unittest.TestCase):
    def compare(self, file="metrics.jsonl", change="content", options=()):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        quaver = str(Path(os.environ["QUAVER"]).resolve())
        new = folder / "new"
        new.write_text(
            ALTERED.format(python=sys.executable, quaver=quaver, file=file, change=change, options=options)
        )
        new.chmod(0o755)
        command = [sys.executable, SCRIPT, quaver, new, "gpt", "--keep", folder]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout

    def test_a_new_field_is_no_difference(self):
        self.assertEqual(self.compare(change="""content.replace(b"}", b',"new":1}')""")[0], 0)

    def test_one_bit_of_a_tensor_fails(self):
        status, output = self.compare(
            "checkpoints/step-4/optimizer.safetensors",
            "content[:-4] + bytes([content[-4] ^ 1]) + content[-3:]",
        )
        self.assertEqual(status, 1)
        self.assertRegex(output, r"FAIL  gpt: 1 differences\n +tensor ")

    def test_a_lost_field_fails(self):
        status, output = self.compare(change="""content.replace(b'"grad_norm"', b'"norm"')""")
        self.assertEqual(status, 1)
        self.assertRegex(output, r"step 1 grad_norm: was [0-9.]+, now absent")

    def test_another_setting_is_named_with_its_effect_on_the_plan(self):
        status, output = self.compare(options=("--set", "train.recompute=full"))
        self.assertEqual(status, 1)
        self.assertIn("key train.recompute: was none, now full", output)
        self.assertIn("plan changed, peak_bytes", output)
