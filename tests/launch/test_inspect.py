import pytest
import yaml
from polars.testing import assert_frame_equal

from lamina.cli.drafts import _task_by_content, _usual_task, model_entry, short_name
from lamina.errors import InputError
from tests.zoo import CLASSES


@pytest.mark.slow
def test_inspect_prints_a_row_for_each_layer_and_leaves_a_study_that_is_done(lab, zoo):
    rows = [f"the {CLASSES[n % 3]} {'very ' * (n % 5)}{('sat', 'ran')[n % 2]},{CLASSES[n % 3]},{n}" for n in range(30)]
    (lab.folder / "my pets.csv").write_text("\n".join(["said,kind,number", *rows]))
    done = lab.cli("inspect", zoo.folder("bert"), "my pets.csv", "--text", "said", "--label", "1")
    assert done.returncode == 0, done.stderr
    (study,) = lab.results.root.glob("inspect-*/study.yaml")
    assert yaml.safe_load(study.read_text())["datasets"]["my-pets-csv"]["task"] == "text-classification"
    printed = [line.split()[:2] for line in done.stdout.splitlines()]
    accuracy = lab.table(study, "layers").filter(metric="accuracy")
    assert accuracy.height == 3
    assert all([str(layer), f"{value:.3f}"] in printed for layer, value in accuracy.select("layer", "value").rows())
    best = lab.table(study, "layers").filter(metric="variability").sort("value")["layer"][0]
    assert f"`train.layers: [1, {best}, last]`" in done.stdout
    assert (study.parent / "report.html").exists()
    assert done.stdout.count("If these rows are for training") == 1
    assert done.stdout.index("If these rows are for training") < done.stdout.index("done: report")
    assert lab.freeze(study).todo == []
    assert len(lab.steps(study, "cache")) == 1


@pytest.mark.parametrize("rows", [None, 20])
def test_one_pass_for_two_poolings_gives_the_figures_of_two_passes(lab, rows):
    scored = {"pooling": "mean", "max_rows": rows}
    selection = {"analyses": {"selection": {"split": "test", "scores": ["variability", "cca"], **scored}}}
    two, one = lab.write(selection, "two"), lab.write(selection | {"run": {"cache": {"also": scored}}}, "one")
    tables = []
    for study, passes in ((two, 2), (one, 1)):
        lab.run(study)
        assert sum(step.slug.endswith("test") for step in lab.steps(study, "cache")) == passes
        tables.append(lab.table(study, "layers").drop("run"))
    assert {"variability", "accuracy"} <= set(tables[0]["metric"])
    assert_frame_equal(*tables, rel_tol=1e-5)


def test_a_second_pooling_that_nothing_reads_is_refused(lab):
    with pytest.raises(InputError, match=r"run\.cache\.also: has no effect"):
        lab.freeze(lab.write({"run": {"cache": {"also": {}}}, "analyses": {"selection": {"pooling": "mean"}}}))


@pytest.mark.parametrize(
    ("model", "data", "task"),
    [
        ("gpt2", "book.txt", "language-modelling"),
        ("gpt2", "reviews.csv.gz", "text-classification"),
        ("clip", "captions.json", "image-text"),
        ("clip", "photos/", "image-classification"),
        ("detr", "instances.json", "detection"),
        ("vit", "photos/", "image-classification"),
    ],
)
def test_the_task_follows_from_the_model_and_the_file(lab, zoo, model, data, task):
    assert _usual_task(model_entry(str(zoo.folder(model))), data, lab.results) == task


def test_a_missing_file_is_bad_input(lab):
    done = lab.cli("inspect", "resnet18", "gone.csv")
    assert (done.returncode, "no file matches 'gone.csv'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("model", "name", "content", "task"),
    [
        ("bert-masked", "a.conllu", "", "token-classification"),
        ("gpt2", "a.annotated", "a\tO\ncat\tB-X\nsat\tO\n\n" * 3, "token-classification"),
        ("bert-tagger", "a.jsonl", '{"tokens": ["a", "cat"], "ner_tags": [0, 1]}', "token-classification"),
        ("bert-masked", "a.tsv", "sentence1\tsentence2\tlabel\na\tb\t2.5\n", "text-similarity"),
        ("bert-masked", "a.tsv", "sentence1\tsentence2\tscore\na\tb\t2\n", "text-similarity"),
        ("bert-masked", "a.csv", "text,label\na,2.5\n", "regression"),
        ("bert-masked", "a.tsv", "sentence1\tsentence2\tlabel\na\tb\t1.0\n", None),
        ("bert", "a.tsv", "sentence1\tsentence2\tscore\na\tb\t2\n", None),
        ("bert-tagger", "a.tsv", "cat\tPET\nmat\tTHING\n" * 9, None),
        ("bert", "a.jsonl", '{"text": "a", "label": 1, "tokens": ["a"], "pos": ["DET"]}', None),
        ("gpt2", "a.txt", "the cat\nsat on\nthe mat\n\n" * 3, None),
        ("vit", "a.csv", "text,label\na,2.5\n", None),
    ],
)
def test_tags_and_scores_decide_the_task_and_other_files_keep_theirs(lab, zoo, model, name, content, task):
    (lab.folder / name).write_text(content)
    dataset = {"files": {"test": [str(lab.folder / name)]}}
    assert _task_by_content(model_entry(str(zoo.folder(model))), dataset, lab.results) == task


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("~/my data/Schlagzeilen (März).csv", "Schlagzeilen-März-csv"),
        ("समाचार_1.tsv", "समाचार-1-tsv"),
        ("見出し" * 20, "見出し" * 8 + "見出"),
        ("caf\udce9/*", "unnamed"),
    ],
)
def test_a_file_gives_its_data_set_a_name_in_its_own_script(path, expected):
    assert short_name(path) == expected
