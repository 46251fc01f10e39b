"""Any architecture gives its library's own results, or is refused by name."""

import pytest

from tests.architectures import IMAGES, LANGUAGE, TEXT, Case, outcome, outcomes

OUTCOMES = outcomes()
QUICK = [
    *(Case(name, LANGUAGE) for name in ("gemma2", "gemma4_text", "gpt_neox", "mamba", "mixtral", "opt")),
    *(Case(name, TEXT) for name in ("albert", "bart", "big_bird", "modernbert", "mpnet", "qwen3", "t5")),
    *(Case(name, IMAGES) for name in ("convnext", "deit", "swin")),
    *(Case(name, IMAGES, "timm") for name in ("eva02_tiny_patch14_224", "test_efficientnet")),
]


@pytest.mark.parametrize(
    "case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in OUTCOMES if case not in QUICK)], ids=str
)
def test_it_gives_the_library_s_results_or_is_refused_by_name(case, tmp_path):
    assert list(outcome(case, tmp_path)) == OUTCOMES[case]


def test_over_a_hundred_architectures_work():
    assert len({case.name for case, refused in OUTCOMES.items() if "load" not in refused}) > 100
