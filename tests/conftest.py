import os
import shutil
import signal
import sys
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
# A process started in the background ignores Ctrl-C, and so would the tests and their children.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("cannot run on Windows")


def forbid_skip(report):
    """Turn a skip into a failure under CI. On Linux, every test can run."""
    if report.skipped and os.environ.get("CI") and sys.platform == "linux":
        report.outcome = "failed"
        report.longrepr = f"No test may skip under CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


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


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (path := next(filter(None, found), None)):
        pytest.skip("no Chromium or Chrome on the path")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def gpu():
    """The `device` argument that runs the shaders. A software adapter will do."""
    try:
        list_devices()
    except DeviceError as error:
        pytest.skip(str(error))
    return "gpu"
