"""The manual says what the code does."""

import re
import runpy

import pytest

from lamina.shipped import shipped_studies
from lamina.study.document import parse_value
from lamina.study.load import load_study
from tests.lab import ROOT, TINY_STUDY

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "results/README.md"])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), flags=re.DOTALL)


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text() == runpy.run_path(ROOT / "docs/make_reference.py")["render"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ["README.md", "docs/study.md", "docs/clusters.md", "docs/measures.md"])
def test_the_examples_of_studies_plan(lab, page):
    (lab.folder / "mine.py").write_text(blocks("docs/study.md", "python")[0])
    base = TINY_STUDY | {"grid": {"train.objective": ["standard", "aligned"], "seed": [0, 1]}}
    assert blocks(page, "yaml")
    for text in blocks(page, "yaml"):
        assert lab.steps(lab.write(base=base | parse_value(text)), "train"), text


@pytest.mark.parametrize("name", shipped_studies())
def test_every_shipped_study_loads(name):
    assert load_study(shipped_studies()[name]).configs
