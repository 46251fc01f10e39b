"""The manual's analysis, from a study's plug-ins and from an installed package."""

import sys

import numpy as np
import polars as pl
import pytest

from lamina.errors import InputError
from lamina.launch.folder import freeze
from lamina.measures import engine
from lamina.store.sweep import claims
from lamina.study.document import parse_value
from lamina.study.dotted import merged
from lamina.study.load import load_study
from lamina.study.state import Status
from lamina.tracking.nodes import Journals
from tests.test_manual import blocks, named

CODE = named("docs/analyses.md", "# norms.py")
STUDY = parse_value(blocks("docs/analyses.md", "yaml")[0]) | {"grid": {"seed": [0, 1]}, "controls": {"model": "tiny"}}
TWICE = {"plugins": dict.fromkeys(("norms", "again"), "norms.py:ANALYSIS"), "analyses": {"norms": {}, "again": {}}}


def kinds(steps):
    return [step.kind for step in steps]


@pytest.fixture
def study(lab):
    (lab.folder / "norms.py").write_text(CODE)
    return lab.write(STUDY)


def test_it_gets_its_step_table_figure_metric_and_claim(lab, study):
    assert kinds(lab.run(study, report=True)).count("norms") == 2
    caches = [pl.read_parquet((folder / "features.parquet").read_bytes()) for folder in lab.folders(study, "cache")]
    expected = np.array(
        [[np.abs(one[f"layer_{at}"].to_numpy()).sum(axis=1).mean() for at in (1, 2, 3)] for one in caches]
    )
    assert lab.table(study, "norms")["norm"].to_list() == pytest.approx(expected.ravel())
    (claim,) = lab.table(study, "claims").to_dicts()
    assert (claim["effect"], claim["method"]) == (
        pytest.approx((expected[:, 2] - expected[:, 0]).mean()),
        "paired t over seeds and rows",
    )
    assert (lab.results.study("study") / "figures/norms.png").exists()
    assert ">Norms</h2>" in (lab.results.study("study") / "report.html").read_text()
    journals = Journals(frozen := lab.freeze(study))
    journals.read()
    first = journals.nodes(frozen.plan.studies[0], final=True)[0]
    assert [point.value for point in first.points if point.key == "norm"] == pytest.approx(expected[0])


def test_it_reruns_only_when_it_should(lab, study):
    lab.run(study)
    assert lab.run(study) == []
    relabelled = STUDY | {"plugins": {"sizes": "norms.py:ANALYSIS"}, "analyses": {"sizes": {"order": 1}, "profile": {}}}
    assert "norms" not in kinds(lab.run(lab.write(relabelled | {"resources": {"norms": {"threads": 2}}})))
    assert kinds(lab.run(lab.write(STUDY), sets=["analyses.norms.order=2"])) == ["norms", "norms", "tables"]
    (lab.folder / "norms.py").write_text(CODE.replace("cache.read(layer),", "2 * cache.read(layer),"))
    assert kinds(lab.run(study)) == ["norms", "norms", "tables"]


@pytest.mark.slow
def test_it_runs_as_a_snakemake_rule(lab, study):
    done = lab.cli("run", study)
    assert done.returncode == 0, done.stderr
    assert (lab.results.study("study") / "tables/norms.csv").exists()


def test_an_installed_package_brings_it_by_an_entry_point(lab, tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (about := site / "their_norms-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: their-norms\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[lamina.analyses]\nnorms = their_norms:ANALYSIS\n")
    (site / "their_norms.py").write_text(CODE)
    monkeypatch.syspath_prepend(site)
    study = lab.write({key: value for key, value in STUDY.items() if key != "plugins"})
    assert kinds(lab.run(study)).count("norms") == 2
    (site / "their_norms.py").write_text(CODE + "# a comment\n")
    assert lab.run(study) == []
    (site / "their_norms.py").write_text(CODE + "VERSION = 2\n")
    assert kinds(lab.run(study)) == ["norms", "norms", "tables"]
    del sys.modules["their_norms"]


SHARING = """
from lamina.analyses import Analysis, Metric, Settings, Share
from lamina.steps.analyse import Ask, CacheReader, as_curves

class Options(Settings):
    profile: float = 1

class Reader(CacheReader):
    def asks(self, view):
        return Ask(to_last=["cka"])

    def read(self, view, found):
        gap = self.job.spec(Options).profile * (1 - found.pairs["cka"][:, -1])
        self.out.curves[view.split] |= as_curves({"gap": gap}, view.cache.blocks().layers)

ANALYSIS = Analysis(
    Options, share=lambda p, run: Share(p.settings), reader=Reader, metrics=lambda p: {"gap": Metric("Gap", "Gap")}
)
"""


def test_it_can_share_the_job_and_the_pass_of_the_built_in_ones(lab, monkeypatch):
    passes, real = [], engine._run
    monkeypatch.setattr(engine, "_run", lambda *given: passes.append(1) or real(*given))
    lab.run(lab.write({"analyses": {"similarity": {}}}))
    alone = len(passes)
    (lab.folder / "gap.py").write_text(SHARING)
    study = lab.write({"plugins": {"gap": "gap.py:ANALYSIS"}, "analyses": {"similarity": {}, "gap": {"profile": 2}}})
    assert kinds(lab.run(study)) == ["analyse", "tables"]
    assert len(passes) == 2 * alone
    gap, cka = (lab.table(study, "layers").filter(metric=name)["value"] for name in ("gap", "cka_to_last"))
    assert gap.to_list() == pytest.approx(2 * (1 - cka.to_numpy()))


@pytest.mark.parametrize(
    ("old", "new", "changes", "message"),
    [
        ("", "", {"analyses": {"norms": {"ordre": 1}}}, "analyses.norms.ordre: unknown key; did you mean 'order'"),
        ("import numpy as np", "import nonesuch", {}, "analyses.norms: its code cannot be imported: ModuleNotFound"),
        ('steps={"norms"', 'steps={"train"', {}, "cannot call its step 'train'"),
        ('tables={"norms"', 'tables={"../layers"', {}, "cannot call its table"),
        ('planning.step("norms"', 'planning.step("other"', {}, "not among its `steps`"),
        ("", "", {"plugins": {"norms": "norms.py:plan"}}, "should name a `lamina.analyses.Analysis`"),
        ("order: float", "analysis: int = 1\n    order: float", {}, "has a setting called `analysis`"),
        ("", "", TWICE, "analyses.again: is the same analysis as 'norms'"),
        ('"norm": float', '"size": float', {}, "not a metric that this study computes"),
    ],
)
def test_mistakes_are_refused_before_any_job(lab, old, new, changes, message):
    (lab.folder / "norms.py").write_text(CODE.replace(old, new) if old else CODE)
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write(STUDY | changes))


RECORD = """
from lamina.analyses import Analysis, Kind, Spec, SubjectSpec, run_part
from lamina.analyses import Settings as Asked

class Sizes(Spec):
    subject: SubjectSpec
    scale: int

def plan(planning):
    from sizes_scale import SCALE

    for run in planning.runs:
        inputs = {"rows": run.splits["train"], **run.subject.inputs("subject")}
        yield run_part(planning.step("size", "size", Sizes(subject=run.subject.spec, scale=SCALE), inputs), run)

ANALYSIS = Analysis(
    Asked,
    plan,
    steps={"size": Kind("Count.", "sizes_work:run", runs_model=True, costly=True)},
    tables={"sizes": {"run": str, "layer": int, "size": float}},
)
"""
WORK = """
from lamina.analyses import Spec, SubjectSpec
from lamina.data.prepared import PreparedSplit
from lamina.steps.subject import load_subject

class Sizes(Spec):
    subject: SubjectSpec
    scale: int

def run(job):
    spec, rows = job.spec(Sizes), PreparedSplit(job.input("rows"))
    for layer in range(1, load_subject(job, "subject", spec.subject, rows).model.depth + 1):
        job.write("sizes", [{"layer": layer, "size": float(spec.scale * len(rows))}])
"""


def sizes(lab, name, scale=1, work=WORK, **changes):
    """A study that trains nothing, with a costly analysis in three files that runs the model on the training rows."""
    (folder := lab.folder / name).mkdir(exist_ok=True)
    for module, code in {"sizes": RECORD, "sizes_work": work, "sizes_scale": f"SCALE = {scale}"}.items():
        (folder / f"{module}.py").write_text(code)
    asked = {"run": {"train": None}, "plugins": {"sizes": f"{name}/sizes.py:ANALYSIS"}, "analyses": {"sizes": {}}}
    return lab.write(merged(asked | {"datasets": {"bars": {"split": {"validation": 0}}}}, changes), name)


def test_it_can_run_the_model_from_a_second_module_and_add_rows_in_turns(lab):
    study = sizes(lab, "one", resources={"size": {"threads": 3}})
    lab.run(study, report=True)
    assert lab.table(study, "sizes").select("layer", "size").rows() == [(1, 60), (2, 60), (3, 60)]
    (step,), plan = lab.steps(study, "size"), lab.freeze(study).plan
    assert plan.needs[step.key].threads == 3
    assert {step.key, step.inputs["rows"]} <= claims(lab.results)["one"]
    assert kinds(lab.run(study, refresh=["size"]))[0] == "size"


def test_what_its_second_module_uses_of_lamina_is_in_its_fingerprint(lab, source):
    study = sizes(lab, "one", work=WORK + "import lamina.measures.chance\n")
    lab.run(study)
    source("measures/chance.py", "CHANGED = 1\n")
    assert lab.freeze(study).statuses[lab.steps(study, "size")[0].key] == Status("outdated", "its code has changed")


def test_two_studies_each_get_their_own_version_and_the_fingerprints_that_they_have_alone(lab):
    files = [sizes(lab, "one"), sizes(lab, "two", scale=10)]
    both = freeze([load_study(file) for file in files], lab.results, (), preview=False).plan
    assert [step.settings["scale"] for step in both.steps.values() if step.kind == "size"] == [1, 10]
    for file in files:
        assert lab.freeze(file).plan.code.items() <= both.code.items()


def test_two_in_one_study_and_one_switched_off(lab):
    (lab.folder / "norms.py").write_text(CODE)
    study = sizes(lab, "one", plugins={"norms": "norms.py:ANALYSIS"}, analyses={"norms": True})
    assert {"size", "norms"} <= set(kinds(lab.run(study)))
    assert kinds(lab.run(study, sets=["analyses.norms=false"])) == ["tables"]


def test_rows_for_a_table_that_it_does_not_declare_are_refused(lab):
    with pytest.raises(InputError, match="writes to 'size', which is not among"):
        lab.run(sizes(lab, "one", work=WORK.replace('write("sizes"', 'write("size"')))


def test_a_claim_on_a_metric_in_two_tables_is_refused(lab):
    (lab.folder / "norms.py").write_text(CODE.replace('"norm": float', '"loss": float'))
    claim = STUDY["claims"][0] | {"figure": {"metric": "loss", "layer": "last"}}
    with pytest.raises(InputError, match="is in the tables norms and layers"):
        lab.freeze(lab.write(STUDY | {"claims": [claim]}))
