import json
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

import cytarium as cy
from cytarium._base.progress import progress
from cytarium.study import jobs


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def finished(out):
    return [path for path in out.glob(".*/saved/[!.]*") if path.is_dir()]


def assert_same(out, expected):
    for path in [*expected.glob("*.csv"), *expected.glob("*.npz"), *expected.glob("*.parquet")]:
        assert (out / path.name).read_bytes() == path.read_bytes(), path.name
    assert not list(out.glob(".*"))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "kind", ["threads", "spawn", pytest.param("fork", marks=pytest.mark.posix)]
)
def test_any_executor_gives_the_same_results(small, tmp_path, quick, kind):
    options = {"samples": small.samples, "table": small.table, "keep": "DNA1 > 100"}
    quick(small.folder, tmp_path / "here", **options)
    if kind == "threads":
        executor = ThreadPoolExecutor(3)
    else:
        executor = ProcessPoolExecutor(1, multiprocessing.get_context(kind))
    with executor:
        quick(small.folder, tmp_path / "there", executor=executor, **options)
        small.events.head(9).with_columns(CD3=float("nan")).write_parquet(bad := tmp_path / "b.pq")
        with pytest.raises(ValueError, match=r"b\.pq.*'CD3'"):
            quick(bad, tmp_path / "bad", executor=executor, panel=small.panel)
    assert_same(tmp_path / "there", tmp_path / "here")


def test_workers_fit_the_models_and_send_their_notes(dirty, tmp_path, quick, monkeypatch):
    options = {**dirty.options, "batch": "batch", "table": cy.datasets.marker_table(8)}
    quick(dirty.folder, tmp_path / "here", **options)
    for model in (cy.Som, cy.Mondrian, cy.BatchCorrection):
        monkeypatch.setattr(model, "fit", None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        quick(dirty.folder, tmp_path / "there", executor=executor, **options)
    assert_same(tmp_path / "there", tmp_path / "here")
    here, there = (json.loads((tmp_path / n / "run.json").read_bytes()) for n in ("here", "there"))
    assert there["notes"] == here["notes"] != []


def test_workers_adapt_a_study_to_new_batches(dirty, tmp_path, quick, monkeypatch):
    first, later = (sorted(dirty.folder.glob(f"P{some}_*")) for some in ("[12]", "3"))
    options = {**dirty.options, "batch": "patient", "table": cy.datasets.marker_table(8)}
    study = quick(first, tmp_path / "first", **options)[0].study
    options = {"samples": dirty.options["samples"], "log": print}
    here = cy.apply(study, later, tmp_path / "here", **options).study
    assert len(here.correction.batches) == len(study.correction.batches) + 1
    monkeypatch.setattr(cy.Mondrian, "adapt", None)
    monkeypatch.setattr(cy.BatchCorrection, "extend", None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        cy.apply(study, later, tmp_path / "there", executor=executor, **options)
    assert_same(tmp_path / "there", tmp_path / "here")


@pytest.mark.posix
def test_ctrl_c_does_not_wait_for_a_worker(tmp_path):
    released, idle = threading.Event(), ThreadPoolExecutor(1)
    busy = idle.submit(released.wait, 60)
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        jobs.on_worker(idle, int, tmp_path)
    assert not busy.done()
    released.set()
    assert not list(tmp_path.iterdir())


def test_threads_as_workers_leave_the_drawing_to_the_caller(small, tmp_path):
    options = {"grid": (4, 4), "clusters": 3, "markers": ["CD3", "CD4"], "log": print}
    with ThreadPoolExecutor(2) as executor:
        results = cy.run(small.folder, tmp_path, executor=executor, **options)
    assert {"main", "lineage", "heatmap"} <= {p.stem for p in results.folder.glob("figures/*")}


def test_a_failed_job_stops_those_beside_it():
    def endless():
        with progress("Waiting", None) as advance:
            wait_for(lambda: advance(1))

    cy.set_threads(2)
    try:
        with pytest.raises(ZeroDivisionError):
            jobs.spread("Failing", [lambda: 1 / 0, endless], [1, 1], None)
    finally:
        cy.set_threads(None)


def test_dask_survives_a_killed_worker(full, cohort, tmp_path, launch):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victim = min(client.run(os.getpid).values())
        words = [f"--{name}={getattr(cohort, name)}" for name in ("samples", "panel", "table")]
        words += ["--group=condition", "--levels=control,treated", "--pair=patient", "--grid=12"]
        words += ["--clusters=12", "--keep=DNA1 > 100", f"--scheduler={cluster.scheduler_address}"]
        with launch("run", cohort.folder, "--out", out := tmp_path / "out", *words) as process:
            wait_for(lambda: len(finished(out)) >= 4 or process.poll() is not None)
            psutil.Process(victim).kill()
            assert len(finished(out)) < 24
            printed = process.communicate()[0]
    assert process.returncode == 0, printed
    assert_same(out, full.out)
    assert (out / "embedding.png").read_bytes() == full.results.picture.read_bytes()
    assert len({frozenset(f.name for f in (o / "figures").iterdir()) for o in (out, full.out)}) == 1


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_killed_command_resumes(cohort, tmp_path, launch, command, stop):
    words = ["run", cohort.folder, "--grid", "6", "--clusters", "5", "--threads", "1", "--out"]
    with launch(*words, out := tmp_path / "out") as process:
        wait_for(lambda: len(finished(out)) >= 2 or process.poll() is not None)
        getattr(process, stop)()
        printed = process.communicate()[0]
    assert process.returncode != 0
    assert "Traceback" not in printed
    assert not list(out.glob("[!.]*"))
    del words[-3:-1]
    status, printed = command(*words, out)
    assert status == 0
    assert "of 24 files done" in printed
    command(*words, tmp_path / "unbroken")
    assert_same(out, tmp_path / "unbroken")
