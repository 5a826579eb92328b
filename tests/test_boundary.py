"""The extension's stubs, and its choice of instruction set."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cytarium as cy
from cytarium import _core


def test_the_stubs_have_every_name_and_signature_of_the_extension(tmp_path):
    # Away from the package, mypy reads the stubs alone.
    extension = Path(_core.__file__)
    for file in (extension, extension.with_name("_core.pyi")):
        shutil.copy(file, tmp_path)
    (tmp_path / "allowed").write_text("_core.__all__\n")
    command = [sys.executable, "-m", "mypy.stubtest", "_core", "--allowlist", "allowed"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("count", [10, 1_000_000])
def test_an_unknown_instruction_set_is_named(monkeypatch, count):
    monkeypatch.setenv("CYTARIUM_SIMD", "avx3")
    with pytest.raises(ValueError, match=r"CYTARIUM_SIMD.*baseline.*avx3"):
        cy.arcsinh(np.ones((count, 1), np.float32), cofactor=5)
