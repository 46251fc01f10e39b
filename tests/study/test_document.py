import pytest

from lamina.errors import InputError
from lamina.study.document import parse_value, read_document
from lamina.study.grid import expand_grid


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


def nested(first, level, count):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {level.replace('@', f'*a{n}')}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nested("[x]", "[@, @, @, @, @, @, @, @, @]", 12), "limit of 1,000,000 characters"),
        (nested("{x: 1}", "{<<: [@, @, @, @]}", 20), "limit of 1,000,000 characters"),
        (nested("x" * 50_000, f"[{'@, ' * 30}]", 1), "limit of 1,000,000 characters"),
        (nested("x", "[@]", 60), "more than 50 deep"),
        ("a: " + "[" * 5_000, "more than 50 deep"),
        ("a" + ".a" * 400 + ": 1", "more than 50 deep"),
        ("a: &a [1, *a]", r"\*a lies within its own value"),
        ("a: &a {<<: *a}", r"\*a lies within its own value"),
    ],
    ids=range(8),
)
def test_a_study_or_a_value_that_expands_past_the_limits_is_refused(tmp_path, text, message):
    (path := tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"s.yaml, line \d+: .*{message}"):
        read_document(path)
    path.write_text("name: s")
    with pytest.raises(InputError, match=message):
        read_document(path, [f"run={text}"])


def test_a_huge_file_key_or_grid_is_refused(tmp_path):
    (path := tmp_path / "s.yaml").write_text("name: s")
    with pytest.raises(InputError, match="more than 50 deep"):
        read_document(path, ["a." * 2_000 + "a=1"])
    with pytest.raises(InputError, match="more than 100 axes"):
        expand_grid(read_document(path), {f"model_args.a{n}": [0] for n in range(101)})
    with pytest.raises(InputError, match="has 1,001 entries"):
        expand_grid(read_document(path), {"include": [{"seed": n} for n in range(1_001)]})
    path.write_text("#" * 1_000_001)
    with pytest.raises(InputError, match="has 1,000,001 bytes"):
        read_document(path)


@pytest.mark.parametrize(
    ("text", "cure"),
    [("```yaml\nname: a\n```\n", "remove the lines of ```"), ("a: 1\nb:\xa02\nc: 3\n", "line 2 has a no-break space")],
)
def test_the_traces_of_pasting_are_named(tmp_path, text, cure):
    (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=cure):
        read_document(tmp_path / "s.yaml")
