import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

from cytarium.gpu import DeviceError, list_devices

settings.register_profile(
    "seeded", derandomize=True, max_examples=30, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which are not part of the repository."""
    path = Path(os.environ.get("CYTARIUM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not path.is_dir():
        pytest.skip(f"no public data at {path}; set CYTARIUM_DATA")
    return path


@pytest.fixture(scope="session")
def labelled(data_dir):
    """Loads bmmc, aml or samusik after asinh(x / 5), as (frame, markers)."""

    def read(name):
        frame = pl.read_parquet(data_dir / f"{name}.parquet")
        markers = frame.drop("label").columns
        return frame.with_columns((pl.col(markers) / 5).arcsinh()), markers

    return read


@pytest.fixture(scope="session")
def gpu():
    """The `device` argument that runs the shaders. CI must have an adapter, if only in software."""
    try:
        list_devices()
    except DeviceError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return "gpu"
