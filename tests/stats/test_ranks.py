from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

import cytarium as cy
from cytarium.stats import DesignWarning

pytestmark = pytest.mark.filterwarnings("ignore:This design is too small")
PLANTED = {
    "group": "condition",
    "levels": ("control", "treated"),
    "pair": "patient",
    "method": "ranks",
}


def compare(counts, groups, levels=("a", "b"), **design):
    """Compare a matrix of populations x samples; `pair` and `block` are each sample's value."""
    populations, samples = np.indices(np.shape(counts)).reshape(2, -1)
    columns = {name: pl.Series(list(v))[samples] for name, v in {"g": groups, **design}.items()}
    table = pl.DataFrame({"sample": samples, "id": populations, "n": np.ravel(counts), **columns})
    names = {name: name for name in design}
    return cy.compare(table, "id", group="g", levels=levels, counts="n", method="ranks", **names)


def of_1024(counts):
    """One population and the rest. Percentages of 1024 are exact, so ties are too."""
    return np.array([counts, 1024 - np.asarray(counts)])


def tails(tests):
    return tests.select("p_lower", "p_higher").row(0)


@pytest.mark.parametrize("sizes", [(4, 4), (3, 9), (12, 5), (25, 25)])
def test_unpaired_tests_and_their_adjustment_match_scipy(sizes):
    counts = np.random.default_rng(0).integers(1, 10**6, (9, sum(sizes)))
    counts[:3, sizes[0] :] *= 3
    first, second = np.split(counts / counts.sum(axis=0), sizes[:1], axis=1)
    tests = compare(counts, "a" * sizes[0] + "b" * sizes[1])
    for column, side in [("p_lower", "less"), ("p_higher", "greater"), ("p_value", "two-sided")]:
        want = stats.mannwhitneyu(second, first, alternative=side, method="exact", axis=1).pvalue
        assert_allclose(tests[column], want, rtol=1e-9)
    assert_allclose(tests["p_adjusted"], stats.false_discovery_control(want), rtol=1e-9)
    change = np.log2(second.mean(axis=1) / first.mean(axis=1))
    assert_allclose(tests["log2_fold_change"], change, atol=1e-4)


@pytest.mark.parametrize("pairs", [6, 8, 40])
def test_paired_tests_match_scipy(pairs):
    counts = np.random.default_rng(1).integers(1, 10**6, (5, 2 * pairs))
    first, second = np.split(counts / counts.sum(axis=0), 2, axis=1)
    tests = compare(counts, "a" * pairs + "b" * pairs, pair=[*range(pairs)] * 2)
    for column, side in [("p_lower", "less"), ("p_higher", "greater"), ("p_value", "two-sided")]:
        want = stats.wilcoxon(second, first, alternative=side, method="exact", axis=1).pvalue
        assert_allclose(tests[column], want, rtol=1e-9)


def test_large_studies_match_the_normal_approximation_of_scipy():
    first, second = np.random.default_rng(2).integers(0, 40, (2, 400))
    counts, groups = of_1024([*first, *second]), "a" * 400 + "b" * 400
    sides = ("less", "greater")
    want = [stats.mannwhitneyu(second, first, alternative=side).pvalue for side in sides]
    assert_allclose(tails(compare(counts, groups)), want)
    want = [stats.wilcoxon(second, first, correction=True, alternative=s).pvalue for s in sides]
    assert_allclose(tails(compare(counts, groups, pair=[*range(400)] * 2)), want)


def test_a_population_in_few_of_many_samples_is_tested_exactly():
    tests = compare(of_1024([0] * 997 + [5] * 3), "a" * 900 + "b" * 100)
    assert tests["p_higher"][0] == pytest.approx(stats.hypergeom.sf(2, 1000, 3, 100))


few_counts = st.lists(st.integers(0, 3), min_size=1, max_size=3)


@given(st.lists(st.tuples(few_counts, few_counts), min_size=1, max_size=3))
def test_ties_and_blocks_match_enumeration(blocks):
    sums, observed, sizes = [], 0, [len(a + b) + 1 for a, b in blocks]
    assume(np.lcm.reduce(sizes) <= 16 * max(sizes))  # Beyond this the weights are rounded.
    for first, second in blocks:
        scores = stats.rankdata(first + second) / (len(first + second) + 1)
        sums.append([sum(some) for some in combinations(scores, len(second))])
        observed += scores[len(first) :].sum()
    null = np.sum(list(product(*sums)), axis=1)
    tests = compare(
        of_1024([count for a, b in blocks for count in a + b]),
        "".join("a" * len(a) + "b" * len(b) for a, b in blocks),
        block=[i for i, (a, b) in enumerate(blocks) for _ in a + b],
    )
    want = np.mean(null <= observed + 1e-9), np.mean(null >= observed - 1e-9)
    assert_allclose(tails(tests), want)


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=9))
def test_tied_and_equal_pairs_match_enumeration(changes):
    changes, base = np.array(changes), 3 + 7 * np.arange(len(changes))
    moved = changes[changes != 0]
    ranks = stats.rankdata(np.abs(moved))
    null = np.array([np.dot(signs, ranks) for signs in product([0, 1], repeat=len(moved))])
    observed = ranks[moved > 0].sum()
    # Of 777 cells, equal changes differ by rounding.
    counts = np.r_[base, base + changes]
    groups = "a" * len(base) + "b" * len(base)
    tests = compare([counts, 777 - counts], groups, pair=[*base] * 2)
    assert_allclose(tails(tests), (np.mean(null <= observed), np.mean(null >= observed)))


@pytest.mark.parametrize("design", ["plain", "pair", "block"])
def test_false_discoveries_stay_under_the_stated_rate(design):
    """Samples vary far more than counting does; some populations are mostly zeros."""
    rng, studies = np.random.default_rng(3), 150
    groups, units = "ab" * 12, np.arange(24) // 2
    if design == "block":
        groups, units = "a" * 9 + "b" * 3 + "a" * 3 + "b" * 9, np.arange(24) // 12
    shifts = rng.normal(0, design != "plain", (studies, 20, 24))[:, :, units]
    weights = np.exp(np.linspace(0, -8, 20)[:, None] + shifts + rng.normal(0, 0.5, shifts.shape))
    shares = (weights / weights.sum(axis=1, keepdims=True)).transpose(0, 2, 1)
    counts = rng.multinomial(rng.integers(1000, 5000, (studies, 24)), shares)
    options = {} if design == "plain" else {design: units}
    tests = [compare(study.T, groups, **options) for study in counts]
    alarms = sum(study["p_adjusted"].min() <= 0.05 for study in tests)
    assert alarms <= stats.binom.ppf(0.99, studies, 0.05)
    assert 0.02 < (pl.concat(tests)["p_value"] <= 0.05).mean() < 0.06


def test_the_planted_differences_are_found_lazily_and_from_tables():
    cells = cy.datasets.simulate()
    tests = cy.compare(cells, "label", **PLANTED)
    found = tests.filter(pl.col("p_adjusted") < 0.05)
    assert found["label"].to_list() == ["Monocyte", "NK"]
    assert_allclose(found["log2_fold_change"], np.log2([15 / 22, 2]), atol=0.15)
    assert_frame_equal(cy.compare(cells.lazy(), "label", **PLANTED), tests)

    markers = ["pS6", "pERK"]
    tests = cy.compare_markers(cells, "label", markers, **PLANTED)
    top = tests.sort("difference").row(-1, named=True)
    assert (top["label"], top["marker"], top["p_higher"]) == ("B", "pS6", 2**-12)
    assert top["difference"] == pytest.approx(2, abs=0.1)
    assert_frame_equal(cy.compare_markers(cells.lazy(), "label", markers, **PLANTED), tests)
    table = cy.medians(cells, markers, by=["label", "sample", "patient", "condition"]).reverse()
    assert cy.compare_markers(table, "label", markers, counts="count", **PLANTED).equals(tests)


def test_samples_with_too_few_cells_have_no_median():
    rng = np.random.default_rng(4)
    table = pl.DataFrame({"sample": range(16), "g": list("ab") * 8, "v": rng.normal(size=16)})
    table = table.with_columns(donor=pl.col("sample") // 2)
    sizes = {"common": [9] * 16, "patchy": [4] + [9] * 15, "induced": [0, 9] * 8}
    table = pl.concat(table.with_columns(id=pl.lit(k), n=pl.Series(n)) for k, n in sizes.items())
    design = {"group": "g", "levels": ("a", "b"), "pair": "donor", "counts": "n", "method": "ranks"}
    tests = cy.compare_markers(table, "id", "v", **design)
    assert tests["samples_compared"].to_list() == [8, 0, 7]
    assert tests["difference", "p_value", "left_out"].row(1) == (
        None,
        None,
        "0, 2, 4, 6, 8, 10, 12, 14",
    )
    first, second = table["v"][:16].to_numpy().reshape(8, 2).T
    want = [stats.wilcoxon(second[skip:], first[skip:]).pvalue for skip in (0, 1)]
    assert_allclose(tests["p_adjusted"].drop_nulls(), stats.false_discovery_control(want))
    with pytest.raises(ValueError, match="medians cannot be merged"):
        cy.compare_markers(pl.concat([table, table]), "id", "v", **design)


def test_zero_counts_are_observations_with_a_finite_effect():
    tests = compare([[0] * 5 + [8] * 5, [0] * 10, [1000] * 5 + [992] * 5], "aaaaabbbbb")
    assert tests["p_higher"][0] == pytest.approx(1 / 252)
    assert 0 < tests["log2_fold_change"][0] < 10
    assert tests.select("log2_fold_change", "p_value").row(1) == (0, 1)


def test_more_cells_are_no_more_evidence():
    counts = np.random.default_rng(5).integers(1, 100, (4, 10))
    few, many = (compare(counts * factor, "ab" * 5)["p_value"] for factor in (1, 10_000))
    assert few.equals(many)


def test_blocks_remove_a_batch_effect_from_test_and_effect():
    groups, batch = "a" * 10 + "b" * 2 + "a" * 2 + "b" * 10, [0] * 12 + [1] * 12
    counts = of_1024([100] * 12 + [400] * 12)
    assert compare(counts, groups)["p_value"][0] < 0.01
    blocked = compare(counts, groups, block=batch).select("log2_fold_change", "p_value")
    assert_allclose(blocked.row(0), (0, 1), atol=1e-12)


def test_confounding_is_reported():
    counts = of_1024(range(16))
    with pytest.raises(ValueError, match="'block' is confounded with 'g'"):
        compare(counts, "ab" * 8, block="xy" * 8)
    with pytest.warns(DesignWarning, match=r"partly confounded.*'z'"):
        tests = compare(counts, "ab" * 8, block="xx" * 7 + "xz")
    assert tests.select("samples_baseline", "samples_compared").row(0) == (8, 7)
    with pytest.warns(DesignWarning, match="in the pairs 7,"):
        tests = compare(counts, "ab" * 8, block="xx" * 7 + "xz", pair=np.arange(16) // 2)
    assert tests["p_higher"][0] == 2**-7


def test_a_design_too_small_for_significance_says_so(recwarn):
    with pytest.warns(DesignWarning, match=r"3 samples against 3, no p-value can be under 0\.1"):
        compare(of_1024(range(6)), "aaabbb")
    with pytest.warns(DesignWarning, match=r"5 pairs, no p-value can be under 0\.0625"):
        compare(of_1024(range(10)), "ab" * 5, pair=np.arange(10) // 2)
    assert compare(of_1024(range(8)), "aaaabbbb")["p_value"][0] < 0.05
    assert not recwarn


def test_t3_levels_are_never_guessed_and_pairs_follow_the_donor():
    counts = np.random.default_rng(6).integers(1, 1000, 12)
    days, donors = np.repeat(["day0", "day1", "day2"], 4), np.tile(list("wxyz"), 3)
    with pytest.raises(ValueError, match="'day0', 'day1', 'day2'"):
        compare(of_1024(counts), days, levels=None, pair=donors)
    want = stats.wilcoxon(counts[8:], counts[:4], alternative="greater").pvalue
    for order in (np.arange(12), np.random.default_rng(7).permutation(12)):
        with pytest.warns(DesignWarning, match="'day1' are left out"):
            tests = compare(
                of_1024(counts[order]), days[order], ("day0", "day2"), pair=donors[order]
            )
        assert tests["p_higher"][0] == pytest.approx(want)


def test_swapping_the_levels_mirrors_the_result():
    counts, days = of_1024([3, 9, 4, 7, 1, 8, 5, 5]), [0, 7] * 4
    forth, back = compare(counts, days, (0, 7)), compare(counts, days, ("7", "0"))
    assert_allclose(tails(forth), tails(back)[::-1])
    assert_allclose(forth["log2_fold_change"], -back["log2_fold_change"])


def test_samples_without_a_group_are_named():
    with pytest.warns(DesignWarning, match="no 'g' are left out: 8"):
        compare(of_1024(range(9)), [*"aaaabbbb", None])


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ("abab", {"pair": "xxyz"}, "'y' has no 'b' sample; 'z' has no 'a' sample"),
        ("abaa", {"pair": "xxxx"}, r"'x' has 3 'a' samples \(0, 2, 3\)"),
        ("abab", {"pair": ["x", "x", None, "y"]}, "Samples 2 have no 'pair'"),
        ("abab", {"levels": ("a", "c")}, "No sample has 'g' 'c'"),
        ("abab", {"levels": ("a", "a")}, "twice"),
        ("abab", {"levels": "ab"}, "two values"),
        ("abaB", {}, "'B' looks like a slip for 'b'"),
    ],
)
def test_a_faulty_design_is_named(groups, options, message):
    with pytest.raises(ValueError, match=message):
        compare(of_1024(range(4)), groups, **options)


@pytest.mark.parametrize("group", ["dose", "^d.*$"])
def test_levels_of_a_float32_column_with_any_name(group):
    doses = pl.Series([0] * 4 + [0.1] * 4, dtype=pl.Float32, strict=False)
    cells = pl.DataFrame({"sample": range(8), "kind": ["T"] * 8, group: doses})
    tests = cy.compare(cells, "kind", group=group, levels=(0, 0.1))
    assert tests["samples_baseline", "samples_compared"].row(0) == (4, 4)
