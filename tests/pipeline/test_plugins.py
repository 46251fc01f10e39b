import pytest

from lamina.errors import InputError
from lamina.steps.runner import run_step

LAST_ONLY = "def last_only(depth):\n    return [0.0] * (depth - 1) + [1.0]\n"


def with_weighting(label, file="mine.py"):
    return {"plugins": {label: f"{file}:last_only"}, "run": {"train": {"objective": "aligned", "weighting": label}}}


def test_a_weighting_of_the_last_layer_alone_trains_as_the_standard_objective_does(lab):
    (lab.folder / "mine.py").write_text(LAST_ONLY)
    mine, standard = lab.write(with_weighting("mine")), lab.write(name="standard")
    lab.run(mine)
    lab.run(standard)
    assert lab.table(mine, "layers")["value"].to_list() == pytest.approx(
        lab.table(standard, "layers")["value"], abs=1e-5
    )


def test_a_plugin_s_source_is_in_the_id_and_its_label_and_path_are_not(lab):
    for name, text in {"a.py": LAST_ONLY, "b.py": LAST_ONLY, "c.py": LAST_ONLY.replace("1.0", "2.0")}.items():
        (lab.folder / name).write_text(text)
    a, b, c = (lab.steps(lab.write(with_weighting(name, f"{name}.py")), "train")[0].id for name in "abc")
    assert a == b != c


def test_a_plugin_edited_after_planning_is_refused(lab):
    (lab.folder / "mine.py").write_text(LAST_ONLY + "# never run\n")
    frozen = lab.freeze(lab.write(with_weighting("mine")))
    (lab.folder / "mine.py").write_text(LAST_ONLY.replace("1.0", "2.0"))
    assert [run_step(frozen, key) for key in frozen.todo if key.startswith(("prepare", "train"))] == [0, 0, 0, 2]


@pytest.mark.parametrize(
    ("source", "label", "message"),
    [
        (None, "mine", r"line \d+: plugins.mine: no file matches 'mine.py'"),
        ("def last_onli(depth): ...", "mine", "does not define 'last_only'; did you mean 'last_onli'"),
        ("def last_only(", "mine", r"plugins.mine: .*mine.py, line 1"),
        (LAST_ONLY, "linear", "both a plug-in and a built-in weighting"),
    ],
)
def test_a_bad_plugin_is_refused_when_the_study_is_loaded(lab, source, label, message):
    if source:
        (lab.folder / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write(with_weighting(label)))
