"""The answer that opens the report: its sentences, its table, its plot and its LaTeX."""

import shutil
import subprocess

import polars as pl
import pytest
from scipy import stats

from lamina.analyses.ablation.report import findings, opening
from lamina.launch.summary import _print_findings
from lamina.report.claims.ablation import ablation_table
from lamina.report.claims.leaders import leader_tables
from lamina.report.latex import latex_table
from lamina.report.tables import _axis_column
from tests.lab import TINY_STUDY, TINY_VIT
from tests.report.kit import lay_out
from tests.report.made_up import plan_tables, reader_of

GRID = {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"], "seed": [0, 1, 2]}
FIRST = {None: [0.20, 0.22, 0.21], "linear": [0.60, 0.63, 0.60], "uniform": [0.70, 0.71, 0.72]}
LAST = {None: [0.90, 0.92, 0.91], "linear": [0.92, 0.89, 0.93], "uniform": [0.87, 0.891, 0.879]}
TWO_MODELS = {"tiny": TINY_VIT, "deep": TINY_VIT | {"args": TINY_VIT["args"] | {"depth": 6}}}


def curve(run):
    return [FIRST[run["train.weighting"]][run["seed"]], 0.8, LAST[run["train.weighting"]][run["seed"]]]


def answer(lab, changes, values=curve, look=None, loss=False, **made_up):
    """The sentences, the table, any plots, and the table of differences."""
    spec = plan_tables(lab, changes)
    lower = {"metric": "loss", "higher_is_better": False} if loss else {}
    runs, baselines = [run.model_copy(update=lower) for run in spec.runs], dict(spec.baselines)
    reader = reader_of(spec, values, metric="loss" if loss else "accuracy", **made_up)
    tables = {"ablation": ablation_table(runs, baselines, reader)}
    tables |= leader_tables(runs, baselines, tables["ablation"], reader)
    levels = [_axis_column(axis, [run.levels[axis] for run in runs]) for axis in runs[0].levels]
    frame = pl.DataFrame([pl.Series("run", [run.run for run in runs]), *levels])
    layout = lay_out(frame, [{"name": axis, "sets": [axis]} for axis in baselines], **look or {})
    items = list(opening(tables, layout))
    return [item for item in items if isinstance(item, str)], *items[len(baselines) :], *findings(tables, layout)


def test_it_says_which_weighting_is_best_and_what_that_costs_the_last_layer(lab):
    sentences, table, chart, differences = answer(lab, {"grid": GRID})
    # The premises of the wording below.
    assert (
        stats.ttest_rel(LAST["uniform"], LAST[None]).pvalue
        < 0.05
        < stats.ttest_rel(LAST["uniform"], LAST["linear"]).pvalue
    )
    assert sentences[1] == (
        "train.weighting: uniform is best in test accuracy at the first layer, 10.0 points ahead of linear and 50.0 "
        "ahead of standard; at the last layer it costs 3.3 points against linear (within the noise) and 3.0 against "
        "standard."
    )
    assert table.header == ["Objective", "Weighting", "First", "Middle", "Last", "Mean", "Δ first", "Δ last"]
    assert [row[:3] + row[4:5] + row[6:] for row in table.rows] == [
        ["standard", "–", "21.0 ± 1.0", "91.0 ± 1.0", "", ""],
        ["aligned", "linear", "61.0 ± 1.7", "91.3 ± 2.1", "+40.0", "+0.3†"],
        ["aligned", "uniform", "71.0 ± 1.0", "88.0 ± 1.1", "+50.0", "−3.0"],
    ]
    # Linear has the best mean at the last layer, but not clearly.
    assert [cell for cell in table.bold if cell[1] != 5] == [(2, 2)]
    panel = chart.figure.axes[0]
    assert [line.get_xydata()[0].round(1).tolist() for line in panel.lines[:2]] == [[-0.3, 40], [3, 50]]
    interval = stats.ttest_rel(LAST[None], LAST["linear"]).confidence_interval()
    assert sorted(panel.collections[1].get_segments()[0][:, 0] / 100) == pytest.approx(list(interval))
    half = 100 * (interval.high - interval.low) / 2
    assert differences.rows[0][:4] + differences.rows[0][6:7] == [
        "objective",
        "aligned",
        "standard",
        "linear",
        f"+0.3 ± {half:.1f}†",
    ]


def test_the_best_of_several_values_must_beat_the_runner_up_and_not_only_the_baseline(lab):
    first = {0.001: [0.10, 0.11, 0.12], 0.01: [0.50, 0.56, 0.53], 0.1: [0.55, 0.52, 0.55]}
    grid = {"train.lr": list(first), "seed": [0, 1, 2]}
    look = {"labels": {"train.lr": "Rate", "train.lr=1e-1": "high"}}
    (sentence,), table, *_ = answer(lab, {"grid": grid}, lambda run: [first[run["train.lr"]][run["seed"]]] * 3, look)
    assert sentence.startswith(
        "Rate: high leads in test accuracy at the first layer, 1.0 points ahead of 0.01 (within the noise) and 43.0 "
        "ahead of 0.001;"
    )
    assert not table.bold


def test_a_tie_has_no_leader(lab):
    (sentence,), *_ = answer(lab, {"grid": {"train.lr": [0.1, 0.2]}}, lambda run: [0.4, 0.6, 0.8])
    assert sentence == (
        "train.lr: no value leads, since 0.1 and 0.2 have the same mean test accuracy at the first and the last layer."
    )


def test_a_lower_loss_is_a_gain(lab):
    (_, sentence), table, chart, _ = answer(lab, {"grid": GRID}, loss=True)
    assert sentence.startswith(
        "train.weighting: linear leads in test loss at the first layer, 0.100 ahead of uniform and 0.400 behind"
    )
    assert (0, 2) in table.bold
    assert chart.figure.axes[0].lines[1].get_xydata()[0] == pytest.approx([-0.03, -0.5])


def test_one_seed_is_no_evidence_and_a_head_on_the_last_layer_alone_gives_no_plot(lab):
    (_, sentence), table, _ = answer(lab, {"grid": GRID | {"seed": [0]}}, lambda run: [None, None, curve(run)[-1]])
    assert sentence == (
        "train.weighting: linear leads in test accuracy at the last layer, 5.0 points ahead of uniform and 2.0 ahead "
        "of standard (both untested, with one seed)."
    )
    assert (table.rows[1], table.bold) == (["aligned", "linear", "92.0", "(+2.0)"], [])


def test_values_are_ranked_at_the_last_layer_if_one_has_no_other(lab):
    rates = {0.1: [0.5, 0.6, 0.7], 0.2: [0.4, 0.6, 0.8], 0.3: [None, None, 0.9]}
    (sentence,), *_ = answer(lab, {"grid": {"train.lr": list(rates)}}, lambda run: rates[run["train.lr"]])
    assert "0.3 leads in test accuracy at the last layer, 10.0 points ahead of 0.2 and 20.0 ahead of 0.1" in sentence


def test_a_setting_in_which_the_answer_turns_round_or_that_lost_a_seed_is_mentioned(lab):
    def values(run):
        gain = {"tiny": 0.3, "deep": -0.1}[run["model"]] * (run["train.objective"] == "aligned")
        return [] if lost(run) else [0.3 + gain * (1 + run["seed"] / 100), 0.5, 0.9]

    def lost(run):
        return (run["train.objective"], run["model"], run["seed"]) in diverged

    grid = {"model": list(TWO_MODELS), "train.objective": ["standard", "aligned"], "seed": [0, 1, 2]}
    changes, diverged = {"models": TWO_MODELS, "grid": grid}, []
    (sentence, _), table, *_ = answer(lab, changes, values)
    assert "10.1 points ahead of standard (clearly the reverse in 1 of 2 settings)" in sentence
    assert "is best" not in sentence
    assert ([cell for cell in table.bold if cell[1] == 2], table.rules) == ([(1, 2), (2, 2)], [2])
    diverged.append(("aligned", "tiny", 2))
    (sentence, _), table, *_ = answer(
        lab, changes, values, columns=lambda run: {"state": "diverged"} if lost(run) else {}
    )
    assert sentence.startswith("train.objective: standard ")
    assert sentence.endswith("over the 1 of 2 settings that have the same values and seeds.")
    assert [row[-1] for row in table.rows] == ["3", "2", "3", "3"]


def test_figures_of_different_data_are_set_side_by_side_only_with_the_names_of_their_data(lab):
    def values(run):
        return [{"tiny": 0.2, "deep": 0.3}[run["model"]] + 0.4 * (run["dataset"] == "other")] * 3

    bars = TINY_STUDY["datasets"]["bars"]
    both = {"datasets": {"bars": bars, "other": bars | {"limit": {"train": 30}}}, "models": TWO_MODELS}
    pairs = {"a": ("tiny", "bars"), "b": ("deep", "bars"), "c": ("tiny", "other")}
    grid = {"network": {name: {"model": model, "dataset": data} for name, (model, data) in pairs.items()}}
    (sentence,), *_, differences = answer(lab, both | {"grid": grid}, values)
    assert sentence.startswith(
        "network: c on other leads in test accuracy at the first layer, 30.0 points ahead of b on bars and 40.0 ahead "
        "of a on bars"
    )
    assert [row[1:3] for row in differences.rows] == [["b", "a"], ["c on other", "a on bars"]]
    (model, data), *_ = answer(lab, both | {"grid": {"model": list(TWO_MODELS), "dataset": ["bars", "other"]}}, values)
    assert model.startswith("model: deep leads in test accuracy at the first layer, 10.0 points ahead of tiny (")
    assert data.startswith("dataset: other leads in test accuracy at the first layer, 40.0 points ahead of bars (")


def test_latex_has_the_bold_cells_and_a_rule_between_groups():
    rows = [["a", "1.0 ± 0.1", "−0.3†"], ["b", "2.0 ± 0.1", ""]]
    assert latex_table(["x", "y", "Δ"], rows, bold=[(1, 1)], rules=[1]).splitlines()[:7] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"x & y & $\Delta$ \\",
        r"\midrule",
        r"a & 1.0 $\pm$ 0.1 & $-$0.3$^\dagger$ \\",
        r"\midrule",
        r"b & \textbf{2.0 $\pm$ 0.1} &  \\",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_page_and_the_terminal_give_one_answer_and_its_latex_compiles_with_odd_labels(lab, capsys, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **options: path.touch())
    odd = ["[a_b] & 5% #1 $x^2$", "*é\\input{no} ~λ<'\"{"]
    grid = {"k_%": {odd[0]: {}, odd[1]: {"train.objective": "aligned"}}, "seed": [0, 1]}
    claim = {"claim": odd[1], "figure": {"metric": "accuracy", "layer": "last"}, "expect": "higher", "than": 0}
    lab.run(lab.write({"grid": grid, "claims": [claim]}, base=TINY_STUDY), report=True)
    folder = lab.results.study("study")
    _print_findings(folder)
    (sentence,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("- k_%: ")]
    page = (folder / "report.html").read_text()
    assert (
        page.index("k_%: ")
        < page.index("tables/ablation.tex")
        < page.index("figures/ablation.pdf")
        < page.index('id="findings"')
    )
    assert all(label in sentence for label in odd)

    paper = (folder / "tables/ablation.tex").read_text()
    assert not any(run in paper or run[-16:] in paper for run in pl.read_parquet(folder / "tables/runs.parquet")["run"])
    (folder / "tables/long.tex").write_text(latex_table(["a", "b"], [[odd[0], "1"]] * 90, bold=[(0, 0)], rules=[9]))
    inputs = "".join(f"\\input{{tables/{path.name}}}\n\n" for path in sorted(folder.glob("tables/*.tex")))
    body = "\\documentclass{article}\\usepackage{booktabs,longtable}\\begin{document}\n"
    (lab.folder / "paper.tex").write_text(f"{body}{inputs}\\end{{document}}\n")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    command += [f"-output-directory={lab.folder}", str(lab.folder / "paper.tex")]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (lab.folder / "paper.log").read_text(errors="replace")
