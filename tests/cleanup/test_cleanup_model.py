"""The model's interfaces: frames, new samples, the user's gates, files and pictures."""

import io
import pickle

import flowkit
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from raw_events import clog, flow, mass

import cytarium as cy
from cytarium.io.gatingml import Document
from cytarium.mondrian import Cut, Leaf, Tree

DIRTY = {"debris": 0.25, "doublet": 0.06, "dead": 0.1}


def named(name, events):
    return events.with_columns(sample=pl.lit(name))


@pytest.fixture(scope="module")
def events():
    a = clog(flow(6000, **DIRTY), 0.5, 0.1, 0.3)
    return pl.concat([named("a", a), named("b", flow(6000, **DIRTY, gain=2, seed=1))])


@pytest.fixture(scope="module")
def cleanup(events):
    return cy.Cleanup.fit(events)


def test_frames_lazy_frames_expressions_and_parts_agree(events, cleanup):
    want = cleanup.flag(events)
    assert want.drop("artifact").equals(events)
    assert_frame_equal(cy.Cleanup.fit(events.lazy()).gates, cleanup.gates)
    assert_frame_equal(cleanup.flag(events.lazy()).collect(engine="streaming"), want)
    assert_frame_equal(events.with_columns(cleanup.expr()), want)
    assert_frame_equal(cleanup.flag(want), want)
    for part in (want.sample(500, shuffle=True, seed=0), want.clear(), want.drop_nulls()):
        assert_frame_equal(cleanup.flag(part.drop("artifact")), part)


def test_samples_may_be_interleaved_and_named_by_numbers(events, cleanup):
    mixed = events.sort("Time").with_columns(tube=pl.col("sample").rank("dense")).drop("sample")
    assert cy.Cleanup.fit(mixed, by="tube").gates_of(2) == cleanup.gates_of("b")


def test_counts(events, cleanup):
    counts = cleanup.counts(events.lazy())
    for name, reason, count in cleanup.flag(events).group_by("sample", "artifact").len().rows():
        assert counts.filter(sample=name)[reason or "kept"].item() == count
    assert counts["events"].sum() == len(events)


def test_saving_and_pickling(events, cleanup, tmp_path):
    model = cleanup.with_gates(["dead in b: off", "debris: FSC-A <= 0.1 * SSC-A - 5"])
    model.save(tmp_path / "model")
    both = pl.concat([events, named("new", flow(3000, **DIRTY, seed=5))])
    for copy in (cy.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.adapt(events) is copy
        assert_frame_equal(copy.gates, model.gates)
        assert_frame_equal(copy.flag(both), model.flag(both))
    with pytest.raises(AttributeError):
        model.by = "other"


@pytest.mark.parametrize("name", ["a", "new"])
def test_new_events_get_their_own_gates_under_any_name(cleanup, name):
    other = named(name, flow(6000, **DIRTY, gain=0.4, seed=7))
    assert_frame_equal(cleanup.flag(other), cy.Cleanup.fit(other).flag(other))
    assert cleanup.adapt(other).gates_of("b") == cleanup.gates_of("b")


def test_an_expression_refuses_a_new_sample(events, cleanup):
    with pytest.raises(ValueError, match="`adapt` adds"):
        named("new", events).select(cleanup.expr())


def test_a_small_sample_borrows_the_usual_gates_unless_they_would_take_its_cells():
    study = [named(str(seed), flow(4000, **DIRTY, seed=seed)) for seed in range(3)]
    study += [named("small", flow(100, **DIRTY)), named("dim", flow(4000, gain=0.3))]
    result = cy.Cleanup.fit(events := pl.concat(study)).flag(events)
    assert result.filter(sample="small", truth="dead")["artifact"].null_count() == 0
    assert result.filter(sample="dim")["artifact"].count() < 20


def test_the_users_gates(events, cleanup):
    gates = ["time: off", "doublet: fsc-a / FSC-H > 1.9", "dead in b: Zombie>5e3 and CD1 < 400"]
    gates += ["dead: off", "debris: FSC-A < 3e4 or SSC-A >= 2 * FSC-A + 100"]
    size = pl.col("FSC-A")
    want = (
        pl.when((size < 3e4) | (pl.col("SSC-A") >= 2 * size + 100))
        .then(pl.lit("debris"))
        .when(size / pl.col("FSC-H") > 1.9)
        .then(pl.lit("doublet"))
        .when(pl.col("Zombie") > 5000, pl.col("CD1") < 400, sample="b")
        .then(pl.lit("dead"))
    )
    for model in (cleanup.with_gates(gates), cy.Cleanup.fit(events, gates=gates)):
        assert model.flag(events)["artifact"].to_list() == events.select(x=want)["x"].to_list()
        assert model.skipped.filter(why="switched off")["samples"].to_list() == [["a", "b"], ["a"]]


def test_a_fitted_gate_can_be_typed_as_it_is_printed(cleanup):
    typed = [f"{step} in a: {gate}" for step, gate in cleanup.gates_of("a").items()]
    assert len(typed) == 4
    assert cleanup.with_gates(typed).gates_of("a") == cleanup.gates_of("a")


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("junk: off", "Start with a step"),
        ("dead: Zombie", "Say which events"),
        ("dead: Zombie > 1e999", "Say which events"),
        ("dead: Zomby > 5", "'Zombie'"),
        ("dead in c: off", "no sample 'c'"),
    ],
)
def test_a_bad_gate(cleanup, gate, message):
    with pytest.raises(ValueError, match=message):
        cleanup.with_gates(gate)


def test_bad_events(events, cleanup):
    for bad, message in [(events.clear(), "no events"), (events.to_numpy(), "polars frame")]:
        with pytest.raises(ValueError, match=message):
            cy.Cleanup.fit(bad)
    with pytest.raises(ValueError, match="FSC-H"):
        cleanup.flag(events.drop("FSC-H"))


@pytest.mark.parametrize("columns", [["CD1"], ["Time"], ["FSC-A"], ["Zombie", "SSC-A"]])
def test_every_step_says_why_it_is_skipped(columns):
    events = flow(1000, types={"cell": (1, 5e4, 0.1, 1e4, 1, 100)}).select(columns)
    for frame in (events, events * 0):
        cleanup = cy.Cleanup.fit(frame)
        assert cleanup.skipped["step"].to_list() == list(cy.cleanup.REASONS)
        assert cleanup.flag(frame)["artifact"].count() == 0
        cy.plot.cleanup_gates(cleanup, frame)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("raw", [clog(flow(5000, **DIRTY), 0.5, 0.1, 0.3), mass(5000)])
def test_flowkit_keeps_the_same_events_and_finds_populations_among_them(raw, tmp_path):
    file, xml = tmp_path / "tube.fcs", tmp_path / "gates.xml"
    cy.write_fcs(raw.drop("truth"), file)
    markers = raw.select("^.*(Zombie|Cisplatin)$").columns
    panel = pl.DataFrame({"marker": markers, "cofactor": 150 if "Zombie" in markers else 5})
    events = cy.read_fcs(file, panel=panel)
    cleanup = cy.Cleanup.fit(events)
    artifact = cleanup.flag(events)["artifact"]

    def members(gate):
        results = flowkit.parse_gating_xml(str(xml)).gate_sample(flowkit.Sample(file))
        return results.get_gate_membership(gate)

    ids = cleanup.to_gatingml(xml, file, panel=panel)
    assert len(ids) == 4
    for step, gate in ids.items():
        assert_array_equal(members(gate), (artifact > step).fill_null(True))
    with pytest.raises(ValueError, match="other values"):
        cleanup.to_gatingml(xml, file, panel=panel.with_columns(marker=pl.lit(raw.columns[0])))

    cohort, used = cy.io.open_cohort(file, panel=panel)
    document = Document(cohort.files, used.transforms)
    for step, gate in cleanup.gates_of().items():
        document.add_cleanup(step, gate.regions)
    tree = Tree(Cut(markers[0], 1.0, Leaf("low"), Leaf("high")))
    types = document.add_tree((path, leaf.cell_type) for path, leaf in tree.leaves())
    document.write(xml)
    assert_array_equal(members(types["high"]), artifact.is_null() & (events[markers[0]] >= 1))


def test_pictures_say_what_was_removed_and_why(events, cleanup):
    gates = cy.plot.cleanup_gates(cleanup, events.lazy(), sample="b")
    share = cleanup.counts(events).select(pl.col("dead") / pl.col("events"))["dead"][1]
    assert gates.axes[-1].get_title() == f"dead: {share:.1%} of events"
    assert gates.axes[-1].get_xlabel() == "Zombie"
    traces = cy.plot.time_traces(cleanup, events)
    clogged, steady = (axes.texts[0].get_text() for axes in traces.axes)
    assert "removed" in clogged
    assert "steady" in steady
    for figure in (gates, traces):
        figure.savefig(io.BytesIO(), dpi=40)
