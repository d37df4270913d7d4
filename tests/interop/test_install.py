"""The quick checks of installing. tools/checks/install_without_root.sh does the real thing."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["QUAVER"]).parent
C_LIBRARY = re.compile(r"lib(c|m|mvec|dl|rt|pthread|util)\.so|.*ld-linux")

# What conda-forge calls each Debian package that the scripts ask for.
CONDA_NAMES = {
    "g++": "gxx_linux-64",
    "cmake": "cmake",
    "make": "ninja",
    "patchelf": "patchelf",
    "libcli11-dev": "cli11",
    "libfmt-dev": "fmt",
    "libgmock-dev": "gmock",
    "libgtest-dev": "gtest",
    "libopenblas-dev": "openblas",
    "libopenmpi-dev": "openmpi",
    "libpcre2-dev": "pcre2",
    "libsentencepiece-dev": "libsentencepiece",
    "libspdlog-dev": "spdlog",
    "libutf8proc-dev": "libutf8proc",
    "libxxhash-dev": "xxhash",
    "libyaml-cpp-dev": "yaml-cpp-static",
    "libzstd-dev": "zstd",
    "nlohmann-json3-dev": "nlohmann_json",
    "openmpi-bin": "openmpi",
    "rapidjson-dev": "rapidjson",
    "zlib1g-dev": "zlib",
}

# It makes an environment with a compiler, and none of the libraries.
MANAGER = """
echo "$*" >> "$QUAVER_BUILD_DIR/../calls"
mkdir -p "$6/bin" "$6/etc/conda/activate.d"
ln -s /bin/true "$6/bin/own-c++"
echo 'export CXX=$CONDA_PREFIX/bin/own-c++$UNSET' > "$6/etc/conda/activate.d/compiler.sh"
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


class ScriptsTest(unittest.TestCase):
    """They run with no programs but the shell's helpers and the stand-ins of each test."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.programs = self.folder / "programs"
        self.programs.mkdir()
        for name in ("bash", "cat", "cmp", "dirname", "flock", "grep", "ln", "mkdir", "realpath", "rm"):
            (self.programs / name).symlink_to(shutil.which(name))
        self.stand_in("id", "echo 1000")

    def stand_in(self, name, script):
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def failure_of(self, script, **variables):
        variables |= {"PATH": str(self.programs), "QUAVER_BUILD_DIR": str(self.folder / "build")}
        done = run(ROOT / "tools" / script, "build", env=variables)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr

    def test_run_names_the_conda_route_whenever_it_cannot_install(self):
        for program, cause in [(None, "no apt-get"), ("apt-get", "needs root"), ("sudo", "needs root")]:
            if program:
                self.stand_in(program, "exit 1")
            self.assertRegex(self.failure_of("run"), f"(?s){cause}.* cmake .*tools/conda build")

    def test_conda_needs_a_manager_and_reports_its_failure(self):
        self.assertIn("micromamba, mamba or conda", self.failure_of("conda"))
        self.stand_in("conda", "exit 1")
        self.assertIn("could not make the environment", self.failure_of("conda"))

    def test_the_environment_is_made_once_and_alone_is_searched_from_then_on(self):
        self.stand_in("micromamba", MANAGER)
        own = self.folder / "build/conda-environment"
        self.assertRegex(self.failure_of("conda"), f"{re.escape(str(own))} lacks .* libfmt-dev .* zlib1g-dev")
        (own / "include").mkdir()
        (own / "include/zlib.h").touch()
        message = self.failure_of("run")
        self.assertIn("libfmt-dev", message)
        self.assertNotIn("zlib1g-dev", message)
        call = f"env create --yes --quiet --prefix {own} --file {ROOT}/environment.yml\n"
        self.assertEqual((self.folder / "calls").read_text(), call)

        (own / ".recipe").write_text("another environment.yml")
        self.assertIn("zlib1g-dev", self.failure_of("run"))
        self.assertEqual((self.folder / "calls").read_text(), 2 * call)

    def test_an_active_environment_counts_if_the_compiler_is_its_own(self):
        self.assertIn("no apt-get", self.failure_of("run", CONDA_PREFIX=str(self.folder)))
        self.stand_in("g++", "")
        self.assertIn(f"{self.folder} lacks", self.failure_of("run", CONDA_PREFIX=str(self.folder)))


class SourcesTest(unittest.TestCase):
    def test_the_environment_has_each_package_that_the_build_asks_for(self):
        scripts = (ROOT / "tools/shell/build.sh").read_text().partition("use_sanitizer_build()")[0]
        asked = re.findall(r"need_(?:header|program) \S+ (\S+)", scripts + (ROOT / "tools/run").read_text())
        self.assertCountEqual(set(asked), CONDA_NAMES)
        listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
        self.assertLessEqual(set(CONDA_NAMES.values()), {re.split("[=>]", line)[0] for line in listed})

    def test_each_user_of_join_includes_the_header_that_has_it_in_conda_forges_fmt(self):
        folders = [path for path in ROOT.iterdir() if (path / "CMakeLists.txt").exists()]
        paths = [
            path for folder in folders for end in ("cpp", "h", "cu") for path in folder.rglob(f"*.{end}")
        ]
        users = {path: text for path in paths if "fmt::join" in (text := path.read_text())}
        self.assertTrue(users)
        self.assertEqual([path for path, text in users.items() if "<fmt/ranges.h>" not in text], [])


class BundleTest(unittest.TestCase):
    def test_a_bundle_runs_after_a_move_and_needs_mpi_only_for_several_ranks(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        staged, moved = folder / "staged", folder / "moved here"
        run("cmake", "--install", BUILD, "--prefix", staged, check=True)
        done = run("cmake", f"-DCPACK_TEMPORARY_DIRECTORY={staged}", "-P", ROOT / "cmake/bundle.cmake")
        self.assertEqual(done.returncode, 0, done.stderr)
        staged.rename(moved)

        quaver = moved / "bin/quaver"
        found = dict(re.findall(r"(\S+) => (.*)", run("ldd", quaver, check=True).stdout))
        small = {name for name in found if not C_LIBRARY.match(name) and not name.startswith("libcu")}
        self.assertIn("libopenblas.so.0", small)
        self.assertEqual([name for name in small if not found[name].startswith(str(moved))], [])

        (moved / "lib/quaver/libquaver_mpi.so").unlink()
        bench = [quaver, "bench", moved / "share/quaver/configs/quickstart.yaml", "--steps=1"]
        bench += [f"--set={setting}" for setting in ("run.device=cpu", "model.layers=1", "train.batch=2")]
        # NVIDIA's libraries come from where the build has them.
        built = re.findall(r"libcu\S+ => (/.*)/", run("ldd", BUILD / "quaver", check=True).stdout)
        variables = {"LD_LIBRARY_PATH": ":".join(built)}
        done = run(*bench, env=variables, cwd=folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        ranks = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
        done = run(*bench, env=variables | ranks, cwd=folder)
        self.assertEqual(done.returncode, 1)
        self.assertIn("several ranks need Open MPI's library", done.stderr)
