import pytest

from cytarium import _core


@pytest.fixture(params=_core.som.simd_levels())
def device(request, monkeypatch):
    """The `device` argument that runs each set of kernels on this machine in turn."""
    monkeypatch.setenv("CYTARIUM_SIMD", request.param)
    return "cpu"
