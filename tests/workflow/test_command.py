import json
import shlex
import socket

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import cytarium as cy
from cytarium.study import jobs, pipeline
from cytarium.study.command import command_line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--group condition", "--levels must name two values of 'condition'"),
        ("--group condition --levels control,stimulated", "'control', 'treated'"),
        ("--group arm --levels a,b", "Choose from 'patient', 'condition'"),
        ("--pair patient", "--pair needs --group"),
        ("--group patient --levels P01,P02 --pair patient", "confounded with itself"),
        ("--group condition --levels control,treated --block condition", "confounded"),
        ("--group condition --levels control,treated --covariates age", "--covariates is 'age'"),
        ("--group condition --levels control,treated --method t", "--method must be one of"),
        ("--group condition --trend", "--trend-steps"),
        ("--unit patient", "--unit needs --group"),
        ("--gate 'debris: DNA2 < 5'", "DNA1"),
        ("--gate 'dead in P99: off'", "'P99'"),
        ("--gate 'dead: off' --no-clean", "--gate changes the clean-up, which --no-clean"),
        ("--control 'CD3: patient == P01'", "--control needs --table"),
        ("--table good.csv --control CD3", "Write it as 'CD69: dose == 0'"),
        ("--table good.csv --control 'CD3: patient == P99'", "No sample meets"),
        ("--table good.csv --control 'CD4: patient == P01'", "a marker with a sign in the table"),
        ("--table good.csv --cut 'CD3: high'", "Cannot read the cut"),
        ("--table good.csv --cut 'CD3: 3 to 2'", "lowest value first"),
        ("--table good.csv --cut 'CD3 in P99: 2'", "names no sample"),
        ("--table good.csv --cut 'CD3 in P01_control: 2' --pooled", "With --pooled"),
        ("--table good.csv --labels absent", "no column of the cells, and no file"),
        ("--table good.csv --labels patient", "None of the --labels"),
        ("--table good.csv --labels few.csv", "has 1 rows, and the files 24,000 events"),
        ("--table good.csv --labels far.csv", "'99999' of 'P01_control' is no event"),
        ("--anchor 'patient == P01'", "--anchor needs --batch"),
        ("--batch day", "--batch is 'day'"),
        ("--batch condition --group condition --levels control,treated", "would erase"),
        ("--batch condition --anchor 'patient == P99'", "No sample meets"),
        ("--keep 'DNA2 > 5'", "DNA1"),
        ("--markers CD3,CD44", "CD44"),
        ("--cofactor 0", "--cofactor"),
        ("--grid big", "--grid must be like 24x24"),
        ("--grid 3 --clusters 10", "9 nodes"),
        ("--layout pca", "--layout must be one of"),
        ("--device tpu", "--device must be one of"),
        ("--seed -1", "--seed"),
        ("--color nothing", "nothing"),
        ("--compensate always", "no spillover matrix"),
        ("--panel absent.csv", "no such file"),
        ("--table wrong.csv", "'CD99'"),
        ("--table dna.csv", "'DNA1'"),
        ("absent.fcs", "No file matches absent.fcs"),
        ("--out dna.csv/results", "is a file"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(
    cohort, command, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(pipeline, "ReportWriter")
    (tmp_path / "wrong.csv").write_text("type,CD3,CD99\nT,+,-\nB,-,+\n")
    (tmp_path / "dna.csv").write_text("type,CD3,DNA1\nT,+,-\nB,-,+\n")
    (tmp_path / "good.csv").write_text("type,CD3,CD19\nT,+,-\nB,-,+\n")
    (tmp_path / "few.csv").write_text("label\nT\n")
    (tmp_path / "far.csv").write_text("sample,file_row,label\nP01_control,99999,T\n")
    words = ["run", cohort.folder, "--samples", cohort.samples, "--out", "out"]
    status, printed = command(*words, *shlex.split(options))
    assert status == 1
    assert message in printed.partition("Error: ")[2]
    assert not (tmp_path / "out").exists()


def test_an_absent_scheduler_is_one_message(cohort, command, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(jobs, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        status, printed = command("run", cohort.folder, "-o", tmp_path, "--scheduler", address)
    assert status == 1
    assert f"Cannot reach a Dask scheduler at {address}" in printed


def test_the_recorded_command_suits_the_windows_prompt(monkeypatch):
    options = {"keep": ["DNA1>100"], "levels": ["a", "b, c"], "out": "D:\\my runs\\"}
    monkeypatch.setattr("sys.platform", "win32")
    assert command_line("run", ["C:\\data"], options) == (
        r'cytarium run C:\data --keep "DNA1>100" --levels "a,""b, c""" --out "D:\my runs\\"'
    )


@pytest.mark.posix
def test_the_recorded_command_repeats_the_run(small, command, quick, tmp_path):
    small.samples.write_text(small.samples.read_text().replace(",treated", ',"drug, 5 mg"'))
    options = {"samples": small.samples, "keep": ["DNA1 > 100", "not at_limit"], "seed": 3}
    options |= {"group": "condition", "levels": ["control", "drug, 5 mg"], "compensate": False}
    options |= {"gate": "time: off", "trend": "steps", "covariates": "patient", "pooled": True}
    options |= {"table": small.table, "cut": {"CD3": 2.5}, "control": "pS6: patient == P1"}
    small.table.write_text("type,CD3,pS6\nT,+,\nActive,-,+\n")
    first, _ = quick(small.folder, tmp_path / "it's here", layout="stretch", **options)
    words = shlex.split(json.loads((first.folder / "run.json").read_bytes())["command"])
    assert command(*words[1:-1], tmp_path / "again")[0] == 0
    again = tmp_path / "again"
    assert_frame_equal(pl.read_parquet(again / "cells.parquet"), first.cells.collect())
    assert pl.read_csv(again / "cluster_tests.csv")["compared"][0] == "drug, 5 mg"


def test_apply_takes_a_run_and_refuses_a_bare_map(full, cohort, command, tmp_path):
    file = cohort.folder / "P01_control.fcs"
    status, printed = command("apply", full.out, file, "--out", tmp_path / "out")
    assert status == 0
    assert "Keeping DNA1 > 100 removed" in printed
    status, printed = command("apply", full.out, file, "--out", tmp_path / "out")
    assert status == 1
    assert "--overwrite" in printed
    status, printed = command("apply", full.out / "som.npz", file, "--out", tmp_path / "bare")
    assert status == 1
    assert "model.npz" in printed


def test_info_describes_files_models_and_devices(full, cohort, command, tmp_path):
    (broken := tmp_path / "broken.fcs").write_bytes(b"FCS3.1")
    cohort.events.head(500).write_parquet(table := tmp_path / "cells.parquet")
    file = cohort.folder / "P01_control.fcs"
    status, printed = command("info", broken, file, table, full.out, "--keywords")
    events = len(cohort.events.filter(sample="P01_control"))
    for words in (f"{events:,} events", "Instrument: CyTOF", "$TOT", "500 rows", "Keeps: DNA1"):
        assert words in printed
    assert "Not used, time: Time" in printed
    assert "Cleanup of 24 samples" in printed
    assert status == 1
    assert "broken.fcs" in printed.partition("Error: ")[2]
    status, printed = command("info")
    assert status == 0
    assert all(words in printed for words in (cy.__version__, "cpu:", "gpu:"))


def test_the_demo_finds_what_it_planted(command, tmp_path):
    status, printed = command("demo", "--out", out := tmp_path / "demo", "--overwrite")
    assert status == 0
    assert str(out / "report.html") in printed
    assert str(out / "embedding.png") in printed
    significant = pl.col("p_adjusted") <= 0.05
    shares = pl.read_csv(out / "cell_type_tests.csv").filter(significant)
    assert {"NK", "Monocyte"} <= set(shares["cell_type"])
    levels = pl.read_csv(out / "cell_type_marker_tests.csv").filter(significant)
    assert levels.sort("difference")["cell_type", "marker"].row(-1) == ("B", "pS6")
    fates = pl.read_csv(out / "cleanup.csv").group_by("artifact").agg(pl.mean("percent"))
    planted = {"debris": 10, "dead": 7, "doublet": 3, "kept": 80}
    assert dict(fates.rows()) == pytest.approx(planted, abs=0.5)
    assert not pl.read_csv(out / "batch_clusters.csv")["belongs"].any()
    assert command("demo", "--out", out)[0] == 1


def test_info_lets_no_complaint_of_the_graphics_driver_through(launch, monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    printed, _ = launch("info").communicate()
    assert "gpu: " in printed
    assert "XDG_RUNTIME_DIR" not in printed
