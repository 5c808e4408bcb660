import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leadlab

ONE_KERNEL = """
import numpy as np
from leadlab.cli.terminal import compilation_shown, progress_bars
from leadlab.estimation import logit
with progress_bars(), compilation_shown():
    logit._normalise(p := np.zeros(3), np.array([0, 3]), np.array([0]), np.ones(1), True)
print(logit.__file__, p[0])
"""


@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_read_only_install_compiles_with_a_progress_line(tmp_path, home):
    package = tmp_path / "leadlab"
    shutil.copytree(Path(leadlab.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the way stops even root from making the cache folder.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    if home == "read-only":
        (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "home"))

    def says_compiling():
        command = [sys.executable, "-c", ONE_KERNEL]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert str(package) in ran.stdout and ran.stdout.split()[-1] == "0.25", ran.stderr
        return "Compiling" in ran.stderr

    assert says_compiling()
    if home == "writable":
        assert not says_compiling()
