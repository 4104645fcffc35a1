"""Each test runs a program as a user would, since watching cannot be undone. `tests/it/python.rs` runs these."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Project:
    def __init__(self, folder, cache):
        self.folder = folder
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(HERE), os.environ["PYTHONPATH"]]),
            "TRITON_CACHE_DIR": str(cache / "triton"),
            "WARPLOCK_CACHE_DIR": str(folder / "cache"),
            "WARP_CACHE_PATH": str(folder / "warp-cache"),
            "CUTE_DSL_ARCH": "sm_90a",
        }

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, *words, status, **variables):
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def python(self, *words, status=0, **variables):
        return self.run(sys.executable, *words, status=status, **variables)

    def watched(self, program, status=0, **variables):
        self.write("app.py", program)
        return self.python("-m", "warplock", "app.py", status=status, **variables)


@pytest.fixture
def project(tmp_path, tmp_path_factory):
    return Project(tmp_path, tmp_path_factory.getbasetemp())
