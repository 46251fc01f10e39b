"""A step's fingerprint must cover the code on which its results depend, or an edit would go unnoticed."""

import grimp
import pytest

from lamina.study.step import KINDS

PLUMBING = ("errors", "registry", "shipped", "store", "study", "steps.job")
"""Decides where and when a step runs, not what it gives."""
ONLY_TYPES = {"data.source", "measures.sources", "measures.summary", "measures.caveats"}
GRAPH = grimp.build_graph("lamina", exclude_type_checking_imports=True, cache_dir=None)


def within(module, parts):
    return any(f"{module}.".startswith(f"lamina.{part}.") for part in parts)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_declares_what_its_entry_point_imports(kind):
    imported = GRAPH.find_modules_directly_imported_by(f"lamina.steps.{kind}")
    assert imported
    assert [module for module in imported if not within(module, (*KINDS[kind].code, *PLUMBING, *ONLY_TYPES))] == []
