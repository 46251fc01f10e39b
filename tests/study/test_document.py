import pytest

from lamina.study.document import parse_value, read_document


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("2E+2", 200.0),
        (".5", 0.5),
        ("64_000", 64000),
        ("010", 10),
        ("12:30", "12:30"),
        ("2026-01-02", "2026-01-02"),
        ("1e", "1e"),
        ("'1e-3'", "1e-3"),
        ("no", False),
        ("{on: 1, 2: null}", {"on": 1, "2": None}),
    ],
)
def test_values_are_read_as_people_mean_them(text, value):
    assert parse_value(text) == value
    assert type(parse_value(text)) is type(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_encoding_and_line_endings_make_no_difference(tmp_path, encoding):
    (tmp_path / "s.yaml").write_bytes("name: été\r\nrun:\r\n  seed: 1\r\n".encode(encoding))
    assert read_document(tmp_path / "s.yaml").values == {"name": "été", "run": {"seed": 1}}


def test_merge_keys_may_be_overridden_and_set_leaves_an_alias_alone(tmp_path):
    (tmp_path / "s.yaml").write_text("a: &base {args: {depth: 2}, x: 1}\nb: {<<: *base, x: 2}\n")
    values = read_document(tmp_path / "s.yaml", ["b.args.depth=4"]).values
    assert values == {"a": {"args": {"depth": 2}, "x": 1}, "b": {"args": {"depth": 4}, "x": 2}}


def test_set_reaches_dotted_keys_list_items_and_new_keys(tmp_path):
    (tmp_path / "s.yaml").write_text("grid: {train.lr: [1]}\nmodels: {v1.5: {}}\nlist: [{a: 1}]\n")
    overrides = ["grid.train.lr=[1e-3]", "grid.train.clip=[1]", "models.v1.5.x=y=z", "list.0.a=2", "run.train.lr=1e-2"]
    assert read_document(tmp_path / "s.yaml", overrides).values == {
        "grid": {"train.lr": [0.001], "train.clip": [1]},
        "models": {"v1.5": {"x": "y=z"}},
        "list": [{"a": 2}],
        "run": {"train": {"lr": 0.01}},
    }
