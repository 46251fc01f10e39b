import pytest
import yaml

from lamina.cli.inspect import _model, _usual_task
from tests.zoo import CLASSES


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
    assert _usual_task(_model(str(zoo.folder(model))), data, lab.results) == task


def test_a_missing_file_is_bad_input(lab):
    done = lab.cli("inspect", "resnet18", "gone.csv")
    assert (done.returncode, "no file matches 'gone.csv'" in done.stderr) == (2, True)
