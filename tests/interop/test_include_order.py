"""The lint that keeps includes pointing one way."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "tools/checks/include_order.py"


class IncludeOrder(unittest.TestCase):
    def check(self, file: str, included: str) -> tuple[int, str]:
        with tempfile.TemporaryDirectory() as root:
            (Path(root) / file).parent.mkdir(parents=True)
            (Path(root) / file).write_text(f'#include <vector>\n#include "{included}"\n')
            done = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
        return done.returncode, done.stdout

    def test_an_earlier_folder_and_its_own_pass(self) -> None:
        self.assertEqual(self.check("engine/hub/a.cpp", "engine/io/b.h"), (0, ""))
        self.assertEqual(self.check("layers/models/a.cpp", "layers/b.h"), (0, ""))

    def test_a_later_folder_a_neighbour_and_an_unknown_one_fail(self) -> None:
        for file, included, message in [
            ("kernels/cuda/a.cu", "fp8/b.h", "kernels/cuda/a.cu:2: kernels may not include fp8"),
            ("layers/a.h", "distributed/b.h", "layers/a.h:2: layers may not include distributed"),
            ("engine/data/a.h", "tests/b.h", "engine/data may not include tests"),
            ("engine/new/a.h", "core/b.h", "engine/new has no place"),
        ]:
            status, output = self.check(file, included)
            self.assertEqual(status, 1)
            self.assertIn(message, output)
