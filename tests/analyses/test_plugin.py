"""The manual's analysis, from a study's plug-ins and from an installed package."""

import sys

import numpy as np
import polars as pl
import pytest

from lamina.errors import InputError
from lamina.measures import engine
from lamina.study.document import parse_value
from lamina.tracking.nodes import Journals
from tests.test_manual import blocks, named

CODE = named("docs/analyses.md", "# norms.py")
STUDY = parse_value(blocks("docs/analyses.md", "yaml")[0]) | {"grid": {"seed": [0, 1]}, "controls": {"model": "tiny"}}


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
        ('"norm": float', '"size": float', {}, "not a metric that this study computes"),
    ],
)
def test_mistakes_are_refused_before_any_job(lab, old, new, changes, message):
    (lab.folder / "norms.py").write_text(CODE.replace(old, new) if old else CODE)
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write(STUDY | changes))
