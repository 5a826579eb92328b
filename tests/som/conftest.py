import pytest

from cytarium import _core


@pytest.fixture(params=[*_core.simd_levels(), "gpu"])
def device(request, monkeypatch):
    """The `device` argument that runs each set of kernels on this machine in turn."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    monkeypatch.setenv("CYTARIUM_SIMD", request.param)
    return "cpu"
