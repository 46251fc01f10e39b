"""Real studies are planned, and their claims are judged on made-up figures."""

import json
import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

from lamina.analyses.stitching.claims import METRICS
from lamina.errors import InputError
from lamina.measures.resampling import SPREAD, Spread, of_means
from lamina.report.claims.verdicts import claims_table
from lamina.report.claims.wording import claim_rows, claim_sentences, claim_tallies
from lamina.study.document import parse_value
from lamina.study.report_specs import TablesSpec
from tests.lab import SHARED, TINY_STUDY, TINY_VIT, needs_shared
from tests.report.kit import RECORDS
from tests.report.made_up import plan_tables, reader_of
from tests.test_manual import blocks

GRID = {"train.objective": ["standard", "aligned"], "seed": [0, 1, 2]}
LAST = {"metric": "accuracy", "layer": "last"}
HIGHER = {"claim": "c", "figure": LAST, "compare": {"train.objective": ["aligned", "standard"]}, "expect": "higher"}
BOUND = {"claim": "c", "figure": LAST, "expect": "higher", "than": 0}
STANDARD, ALIGNED = [0.50, 0.70, 0.60], [0.55, 0.76, 0.64]


def by_seed(run):
    return [0.1, 0.2, (ALIGNED if run["train.objective"] == "aligned" else STANDARD)[run["seed"]]]


def planned(lab, claims, grid=GRID, only=(), **changes):
    return plan_tables(lab, {"grid": grid, "claims": claims} | changes, only)


def judged(spec, accuracy=by_seed, **made_up):
    return claims_table(spec.claims, reader_of(spec, accuracy, **made_up)).to_dicts()


def ends(row):
    return pytest.approx((row["low"], row["high"]))


def test_a_true_claim_is_supported_and_a_false_one_contradicted_by_the_paired_interval(lab):
    true, false = judged(planned(lab, [HIGHER, HIGHER | {"expect": "lower"}]))
    assert (true["verdict"], false["verdict"]) == ("supported", "contradicted")
    assert (true["effect"], true["mean_a"], true["mean_b"], true["seeds"]) == pytest.approx((0.05, 0.65, 0.6, 3))
    assert tuple(stats.ttest_rel(ALIGNED, STANDARD).confidence_interval()) == ends(true)


def test_the_report_says_what_was_measured_and_names_what_is_contradicted(lab):
    claims = pl.DataFrame(judged(planned(lab, [HIGHER, HIGHER | {"claim": "Worse", "expect": "lower"}])))
    assert claims["figure"][0] == (
        "accuracy at the last layer for train.objective=aligned, less that for train.objective=standard"
    )
    assert list(claim_sentences(claims)) == [
        "The study states 2 claims: 1 supported, 1 contradicted, 0 inconclusive.",
        "Of the 2 tests with an interval, 2 reached a verdict, and 2 of those survive Holm's correction for 2 tests.",
        "Contradicted: “Worse”.",
    ]
    heading, row = claim_rows(claims)[1][2:]
    assert heading == [f"Worse. The effect is {claims['figure'][0]}; expected < 0."]
    assert row == ["", "0.050", "0.025 to 0.075", "3", "contradicted"]


def test_sides_with_other_seeds_each_add_their_own_margin(lab):
    (row,) = judged(planned(lab, HIGHER, GRID | {"exclude": [{"train.objective": "aligned", "seed": 2}]}))
    half = math.hypot(*(stats.t.ppf(0.975, len(side) - 1) * stats.sem(side) for side in (ALIGNED[:2], STANDARD)))
    assert (0.055 - half, 0.055 + half) == ends(row)
    assert (row["verdict"], row["seeds"]) == ("inconclusive", 2)


def test_equality_needs_the_whole_interval_within_the_margin(lab):
    """The interval is 0.025 to 0.075."""
    rows = judged(planned(lab, [HIGHER | {"expect": "equal", "margin": margin} for margin in (0.08, 0.06, 0.02)]))
    assert [row["verdict"] for row in rows] == ["supported", "inconclusive", "contradicted"]


def test_holm_s_correction_undoes_the_verdicts_that_it_should(lab):
    """Of four tests, the strongest must pass at 5% / 4, the next at 5% / 3, and so on."""
    chances = [0.012, 0.016, 0.03, 0.3]
    gains = np.subtract(ALIGNED, STANDARD)
    bounds = [float(gains.mean() - stats.t.isf(chance / 2, 2) * stats.sem(gains)) for chance in chances]
    claims = [HIGHER | {"claim": str(chance), "than": than} for chance, than in zip(chances, bounds, strict=True)]
    table = pl.DataFrame(judged(planned(lab, claims)))
    assert table["survives"].to_list() == [True, True, False, None]
    assert list(claim_sentences(table))[1].endswith(
        "2 of those survive Holm's correction for 4 tests. It undoes: “0.03”."
    )
    assert [verdict for _, verdict in claim_tallies(table)[1][1:3]] == ["supported", "supported (not once corrected)"]


def test_an_inconclusive_claim_says_whether_seeds_or_rows_would_decide_it(lab):
    settings = planned(lab, BOUND | {"where": {"train.objective": "standard"}, "than": 0.5})
    (row,) = judged(settings)
    enough = next(n for n in range(3, 99) if stats.t.ppf(0.975, n - 1) * 0.1 / math.sqrt(n) < 0.1)
    assert (row["seeds_needed"], row["note"]) == (enough, f"about {enough} seeds would decide it")
    (row,) = judged(settings, spread=lambda *_: Spread([0.02, -0.02] * 10))
    assert (row["seeds_needed"], row["note"]) == (
        None,
        "more held-out rows are needed to decide it, and not more seeds",
    )


def test_a_claim_is_untestable_where_what_it_presupposes_is_not_supported(lab):
    """The intervals are 0.35 to 0.85 for the standard runs, and 0.39 to 0.91 for the aligned."""
    learned = {"figure": LAST, "expect": "higher", "than": 0.37, "each": "train.objective"}
    claims = [
        HIGHER | {"given": learned | {"than": 0.3}},
        HIGHER | {"given": [learned | {"than": 0.3}, learned | {"claim": "They learned"}]},
        BOUND | {"each": "train.objective", "given": learned},
    ]
    rows = judged(planned(lab, claims))
    met, unmet = ("supported", True), ("inconclusive", False)
    assert [(row["verdict"], row["testable"]) for row in rows] == [met, unmet, unmet, met]
    assert rows[1]["note"] == "it presupposes “They learned”, which is inconclusive (standard)"
    (row,) = judged(planned(lab, HIGHER), columns=lambda run: {"learned": run["seed"] > 0})
    assert (row["verdict"], row["testable"]) == unmet


def test_one_seed_gives_an_effect_and_never_a_verdict_however_many_settings_it_has(lab):
    grid = GRID | {"seed": [0], "train.lr": [0.1, 0.2, 0.3, 0.4]}
    (row,) = judged(planned(lab, HIGHER, grid), lambda run: [by_seed(run)[-1] * (1 + run["train.lr"] / 100)])
    assert (row["verdict"], row["seeds"], row["low"]) == ("inconclusive", 1, None)
    assert row["effect"] == pytest.approx(0.05, abs=1e-3)


def test_a_free_axis_is_averaged_within_each_seed_and_each_tests_it_apart(lab):
    settings = planned(lab, [HIGHER, HIGHER | {"each": "train.lr"}], GRID | {"train.lr": [1, 3]})
    pooled, *apart = judged(settings, lambda run: [by_seed(run)[-1] * run["train.lr"]])
    assert tuple(stats.ttest_rel(2 * np.array(ALIGNED), 2 * np.array(STANDARD)).confidence_interval()) == ends(pooled)
    assert [(row["setting"], round(row["effect"], 9)) for row in apart] == [("lr=1", 0.05), ("lr=3", 0.15)]


def test_null_matches_any_value_but_a_run_is_never_compared_with_itself(lab):
    claims = [HIGHER | {"each": "train.weighting"}, HIGHER | {"compare": {"train.weighting": ["linear", "uniform"]}}]
    settings = planned(lab, claims, GRID | {"train.weighting": ["linear", "uniform"]})
    rows = judged(settings, lambda run: [{None: 0.5, "linear": 0.8, "uniform": 0.6}[run["train.weighting"]]])
    assert [row["setting"] for row in rows] == ["linear", "uniform", None]
    assert [row["effect"] for row in rows] == pytest.approx([0.3, 0.1, 0.2])


def test_both_sides_weigh_the_settings_alike(lab):
    """Two of the three aligned settings have the higher rate, which alone decides the figure."""
    grid = GRID | {"train.weighting": ["linear", "uniform"], "train.lr": [1, 4]}
    grid["exclude"] = [{"train.weighting": "uniform", "train.lr": 1}]
    (row,) = judged(planned(lab, HIGHER, grid), lambda run: [run["train.lr"]])
    assert (row["mean_a"], row["mean_b"]) == (3, 3)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "supported"), (0, "inconclusive"), (-1, "contradicted")])
def test_seeds_that_agree_exactly_on_a_count_leave_room_for_one_that_would_not(lab, gain, verdict):
    settings = planned(lab, HIGHER | {"figure": {"column": "best_layer"}})
    (row,) = judged(settings, columns=lambda run: {"best_layer": 5 + gain * (run["train.objective"] == "aligned")})
    others = stats.binomtest(0, 3).proportion_ci().high
    assert (row["verdict"], ends(row)) == (verdict, (gain - others, gain + others))


def test_a_figure_that_nothing_moves_or_whose_spread_is_unknown_gets_no_verdict(lab):
    settings = planned(lab, BOUND)
    (still,), (unknown,) = judged(settings, lambda run: [0.5]), judged(settings, spread=lambda *_: None)
    assert [(row["verdict"], row["low"]) for row in (still, unknown)] == [("inconclusive", None)] * 2
    assert "neither the seeds nor the rows" in still["note"]
    assert "depends on the rows" in unknown["note"]


def test_each_figure_is_what_its_name_says(lab):
    curve = [0.3, 0.1, 0.6, 0.9, 0.8, 0.85]
    figures = [
        *(({"layer": name}, value) for name, value in {"first": 0.3, "middle": 0.6, "last-1": 0.8, 4: 0.9}.items()),
        *(({"over": name}, value) for name, value in {"min": 0.1, "max": 0.9, "argmin": 2, "argmax": 4}.items()),
        ({"over": "smallest-rise"}, -0.2),
        ({"over": "trend"}, stats.spearmanr(range(6), curve).statistic),
        ({"over": "mean", "layers": ["middle+1", "last"]}, 0.85),
        ({"over": "sum", "layers": [1, "middle"]}, 1.0),
    ]
    claims = [BOUND | {"figure": {"metric": "accuracy"} | figure} for figure, _ in figures]
    rise = BOUND | {"compare": {"figure.layer": ["last", "first"]}}
    rows = judged(planned(lab, [*claims, rise]), lambda run: curve)
    assert [row["effect"] for row in rows] == pytest.approx([*(value for _, value in figures), 0.55])


@pytest.mark.parametrize(
    ("figure", "made_up", "reason"),
    [
        (LAST | {"metric": "f1"}, {}, "no metric 'f1'"),
        ({"metric": "accuracy", "over": "mean"}, {"accuracy": lambda run: [0.1, None, 0.9]}, "at layer 2"),
        (LAST | {"layer": 7}, {}, "no 'accuracy' at layer 7"),
        (LAST | {"split": "train"}, {}, "on the train split"),
        ({"metric": "accuracy", "over": "mean", "layers": [2, 9]}, {}, "at layer 9"),
        ({"metric": "accuracy", "over": "max"}, {"accuracy": lambda run: [math.nan, 1]}, "undefined at layer 1"),
        ({"metric": "accuracy", "over": "trend"}, {"accuracy": lambda run: [1, 1, 1]}, "no trend"),
        ({"metric": "accuracy", "over": "trend"}, {"accuracy": lambda run: [1, 2]}, "3 or more"),
        ({"column": "effective_depth"}, {}, "no column 'effective_depth'"),
        (
            {"column": "effective_depth"},
            {"columns": lambda run: {"effective_depth": run["seed"] or None}},
            "no number for 'effective_depth'",
        ),
        (
            LAST,
            {"columns": lambda run: {"state": "skipped", "reason": "too deep"} if run["seed"] == 2 else {}},
            "skipped: too deep",
        ),
    ],
)
def test_a_figure_that_one_run_lacks_makes_the_claim_inconclusive_and_says_why(lab, figure, made_up, reason):
    (row,) = judged(planned(lab, BOUND | {"figure": figure}), **made_up)
    assert (row["verdict"], row["effect"]) == ("inconclusive", None)
    assert reason in row["note"]


def test_only_makes_inconclusive_the_claims_whose_runs_it_leaves_out_and_no_other(lab):
    settings = planned(lab, [HIGHER, BOUND | {"each": "train.objective"}], only=["train.objective=aligned"])
    rows = [(row["setting"], row["verdict"], "--only" in (row["note"] or "")) for row in judged(settings)]
    assert rows == [(None, "inconclusive", True), ("aligned", "supported", False), ("standard", "inconclusive", True)]
    (row,) = judged(planned(lab, HIGHER, only=["seed=0", "seed=1"]))
    assert "--only" in row["note"]


def test_a_grid_that_is_cut_down_by_set_runs_and_its_claim_says_why_it_is_inconclusive(lab):
    study = lab.write({"grid": GRID, "claims": [HIGHER]})
    (tables,) = lab.steps(study, "tables", sets=["grid.train.objective=[standard]"])
    (row,) = judged(tables.spec(TablesSpec))
    assert row["verdict"] == "inconclusive"
    assert "--set leaves it untestable (no run has the value 'aligned'" in row["note"]
    with pytest.raises(InputError, match="not an axis"):
        lab.freeze(study, sets=["grid.seed=[0]", "claims.0.each=sead"])


def test_a_model_as_it_comes_is_judged_over_rows_and_its_layers_are_paired(lab):
    (lab.folder / "w.safetensors").write_bytes(b"")
    claims = [BOUND | {"than": than} for than in (0.6, 0.68, 0.8)]
    claims.append(BOUND | {"figure": {"metric": "accuracy", "over": "mean"}, "than": 0.49})
    claims.append(BOUND | {"compare": {"figure.layer": ["last", "first"]}})
    settings = planned(lab, claims, {}, run={"train": None}, models={"tiny": TINY_VIT | {"weights": "w.safetensors"}})
    scores = np.random.default_rng(0).normal(0, 0.1, (20, 1)) + np.random.default_rng(1).normal(0, 0.01, (20, 2))
    scores += [0.3, 0.7] - scores.mean(axis=0)
    deviations = of_means(scores, np.arange(20))
    rows = judged(settings, lambda run: [0.3, 0.7], spread=lambda run, at: Spread(deviations[at - 1]))
    assert [row["verdict"] for row in rows[:4]] == ["supported", "inconclusive", "contradicted", "inconclusive"]
    assert tuple(stats.ttest_1samp(scores[:, 1], 0).confidence_interval()) == ends(rows[0])
    assert tuple(stats.ttest_rel(scores[:, 1], scores[:, 0]).confidence_interval()) == ends(rows[4])
    assert rows[1]["note"] == "more held-out rows are needed to decide it"
    assert {row["seeds"] for row in rows} == {0}


def test_a_model_as_it_comes_is_never_averaged_into_trained_runs(lab):
    (lab.folder / "w.safetensors").write_bytes(b"")
    grid = GRID | {"include": [{"train": None}]}
    claim = BOUND | {"where": {"train.objective": "aligned"}}
    with pytest.raises(InputError, match="as it comes would be averaged"):
        planned(lab, claim, grid, models={"tiny": TINY_VIT | {"weights": "w.safetensors"}})


def test_a_trained_stitcher_between_models_as_they_come_is_one_seed(lab):
    for name in "ab":
        (lab.folder / f"{name}.safetensors").write_text(name)
    stitching = {"name": "e", "vary": "weights", "fit": ["least-squares", "task"]}
    figure = {"experiment": "e", "metric": "penalty", "over": "max"}
    claims = [BOUND | {"figure": figure | {"fit": fit}} for fit in stitching["fit"]]
    models = {"tiny": TINY_VIT | {"weights": "*.safetensors"}}
    settings = planned(lab, claims, {}, run={"train": None}, models=models, analyses={"stitching": stitching})
    rows = judged(settings, lambda run: [0.5], penalty=lambda bottom, top, control: [0.1])
    assert [(row["verdict"], row["effect"]) for row in rows] == [("supported", 0.1), ("inconclusive", 0.1)]


@pytest.mark.parametrize(("best", "verdict"), [(3, "inconclusive"), (2, "supported")])
def test_two_strategies_that_come_to_the_same_layers_test_nothing(lab, best, verdict):
    grid = {"train.layers": ["down-1", "top-1"], "seed": [0, 1, 2]}
    settings = planned(lab, HIGHER | {"compare": {"train.layers": grid["train.layers"]}}, grid)
    tops = {"down-1": best, "top-1": 3}

    def accuracy(run):
        return (ALIGNED if run["train.layers"] == "down-1" else STANDARD)[run["seed"] :][:1]

    (row,) = judged(settings, accuracy, columns=lambda run: {"layer_top": tops[run["train.layers"]]})
    assert row["verdict"] == verdict


def test_stitched_pairs_are_picked_by_either_run_and_set_against_their_own_controls(lab):
    stitching = [
        {"name": "o", "vary": "train.objective", "bottom_seed": "same"},
        {"name": "star", "vary": "seed", "top": {"seed": 0}},
    ]
    figure = {"experiment": "o", "metric": "penalty", "over": "max"}
    claims = [
        BOUND | {"figure": figure, "where": {"bottom.train.objective": "aligned"}, "compare": {"figure.control": sides}}
        for sides in ([None, "self"], ["random", None])
    ]
    claims += [
        BOUND | {"figure": figure, "each": "top.train.objective"},
        BOUND | {"figure": figure | {"experiment": "star"}},
    ]

    def penalty(bottom, top, control):
        return [{None: by_seed(bottom)[-1], "self": by_seed(top)[-1], "random": 1}[control]]

    against_self, random, *tops, star = judged(planned(lab, claims, analyses={"stitching": stitching}), penalty=penalty)
    assert tuple(stats.ttest_rel(ALIGNED, STANDARD).confidence_interval()) == ends(against_self)
    assert random["effect"] == pytest.approx(0.35)
    assert {row["setting"]: row["effect"] for row in tops} == pytest.approx({"standard": 0.65, "aligned": 0.6})
    assert (star["verdict"], star["note"]) == ("inconclusive", "one seed has a part in every pair")


SUMMARIES = {name for record in RECORDS.values() for name in record.columns} - {"learned"}
STITCHED = {"experiment": "seeds", "metric": "penalty", "over": "max"}


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (HIGHER | {"where": {"train.objectiv": "aligned"}}, "claims.0.where.train.objectiv: not an axis; did you mean"),
        (HIGHER | {"where": {"top.seed": 0}}, "not an axis"),
        (HIGHER | {"compare": {"train.objective": ["alined", "standard"]}}, "no run has the value 'alined'"),
        (HIGHER | {"compare": {"train.objective": "aligned"}}, "two different values"),
        (HIGHER | {"compare": {"figure.layr": [1, 2]}}, "compare.figure.layr: unknown key; did you mean 'layer'"),
        (HIGHER | {"each": "sead"}, "did you mean 'seed'"),
        (HIGHER | {"each": "train.objective"}, "is compared"),
        (HIGHER | {"expect": "equal"}, "give the `margin`"),
        (HIGHER | {"margin": 0.1}, "only to `expect: equal`"),
        (HIGHER | {"where": {"train.lr": 0.5}}, "no run has train.lr=0.5 and train.objective=standard"),
        (HIGHER, "'lr=0.5' is on one side only"),
        (BOUND, "their seeds differ"),
        (BOUND | {"figure": LAST | {"metric": "acuracy"}}, "did you mean 'accuracy'"),
        (BOUND | {"figure": LAST | {"metric": "nc1"}}, "ask for it under `analyses`"),
        (BOUND | {"figure": {"column": "efective_depth"}}, "did you mean 'effective_depth'"),
        (BOUND | {"figure": LAST | {"layer": "last+1"}}, "is not a layer"),
        (BOUND | {"figure": {"metric": "loss", "over": "max", "layers": ["last", "first"]}}, "the lower first"),
        (BOUND | {"given": BOUND | {"where": {"sead": 0}}}, "claims.0.given.0.where.sead: not an axis"),
        (BOUND | {"than": None}, "or `than`"),
        (BOUND | {"figure": {"metric": "accuracy"}}, "exactly one of `layer`"),
        (BOUND | {"figure": LAST | {"layer": "best"}}, "'best' is not a layer"),
        (BOUND | {"figure": LAST | {"split": "shifted"}}, "no shifted split"),
        (BOUND | {"figure": STITCHED | {"experiment": "seed"}}, "did you mean 'seeds'"),
        (BOUND | {"figure": STITCHED | {"fit": "task"}}, "experiment's fits: least-squares"),
        (BOUND | {"figure": STITCHED | {"kernel": 3}}, "that fit's kernels: 1"),
        (BOUND | {"figure": STITCHED | {"control": "random"}}, "no such control"),
        (BOUND | {"figure": STITCHED, "where": {"seed": 0}}, "no pair of 'seeds' has seed=0"),
    ],
)
def test_a_claim_that_cannot_be_tested_is_refused_at_load(lab, claim, message):
    grid = GRID | {"include": [{"train.objective": "aligned", "train.lr": 0.5, "seed": 0}]}
    with pytest.raises(InputError, match=message):
        planned(lab, [claim], grid, analyses={"stitching": {"name": "seeds", "vary": "seed", "controls": "self"}})


def test_a_real_study_judges_its_claims_and_an_edit_to_one_redoes_only_the_tables(lab):
    connected = BOUND | {"figure": STITCHED, "expect": "lower", "than": 5}
    changes = {
        "grid": {"seed": [0, 1, 2]},
        "analyses": {"stitching": {"name": "seeds", "vary": "seed", "controls": []}},
    }
    lab.run(lab.write(changes | {"claims": [BOUND]}))
    study = lab.write(changes | {"claims": [BOUND | {"than": 2}, connected]})
    assert [step.kind for step in lab.run(study)] == ["tables"]
    impossible, certain = lab.table(study, "claims").to_dicts()
    last = lab.table(study, "layers").filter(metric="accuracy", layer=3)["value"]
    assert impossible["effect"] == pytest.approx(last.mean())
    assert (impossible["verdict"], certain["verdict"], certain["seeds"]) == ("contradicted", "supported", 3)


@pytest.mark.slow
def test_every_figure_of_the_built_in_analyses_gets_an_interval_over_rows(lab):
    analyses = {"profile": {}, "probe": {}, "skipping": {}, "selection": {"scores": ["variability", "cca", "nc1"]}}
    analyses["stitching"] = {"name": "seeds", "vary": "seed", "top": {"seed": 0}, "controls": []}
    deeper = {"tiny": {"args": {"depth": 4}}}
    study = lab.write({"grid": {"seed": [0, 1]}, "analyses": analyses, "models": deeper})
    lab.run(study)
    for kind in ("analyse", "skip", "stitch"):
        for path in lab.folders(study, kind)[0].glob("*.parquet"):
            rows = pl.read_parquet(path.read_bytes())
            figures = {"layers": ["value"], "stitching": METRICS}.get(path.stem, set(rows.columns) & SUMMARIES)
            lacking = [
                rows.filter(pl.col(name).cast(float).is_not_nan(), pl.col(name + SPREAD).is_null()) for name in figures
            ]
            assert all(own.is_empty() for own in lacking), lacking
    # The top's own error is a share of 45 rows, which the step that caches it deals into the same folds.
    stitched = pl.read_parquet((lab.folders(study, "stitch")[0] / "stitching.parquet").read_bytes())
    layers = pl.read_parquet((lab.folders(study, "analyse")[0] / "layers.parquet").read_bytes())
    stored = stitched[f"top_error{SPREAD}"][0], layers.filter(metric="accuracy", layer=4)[f"value{SPREAD}"].item()
    of_error, of_accuracy = (np.array(json.loads(text)["deviations"]) for text in stored)
    assert of_error == pytest.approx(-of_accuracy)
    assert np.linalg.norm(of_error) == pytest.approx(stats.bernoulli.std(stitched["top_error"][0]) / 45**0.5, rel=0.4)


@needs_shared
def test_the_ablation_grid_plans_with_its_claim(lab):
    (tables,) = lab.steps(SHARED / "studies/syntax/ablation-grid.yaml", "tables", preview=True)
    (claim,) = tables.settings["claims"]
    assert [[len(one["subjects"]) for one in side["replicates"]] for side in claim["sides"]] == [[1, 1, 1]] * 2


def test_the_manuals_examples_plan(lab):
    for text in blocks("docs/claims.md", "yaml"):
        (tables,) = lab.steps(lab.write(base=TINY_STUDY | {"grid": GRID} | parse_value(text)), "tables")
        assert tables.settings["claims"]
