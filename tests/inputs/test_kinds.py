"""A kind of input is one record and one class. Here it is a signal: a file of eight bytes."""

import numpy as np
import pytest
import torch

from lamina.activations.parquet import FeatureCache
from lamina.data.copies import digest
from lamina.errors import InputError
from lamina.inputs.kind import Input, in_batches
from lamina.models.families.mlp import Mlp, perceptron
from lamina.models.network import Network
from lamina.registry import INPUTS, TASKS
from lamina.study.architectures import FAMILIES, Family
from lamina.traits import InputKind, Traits


class Signals(Input):
    def __init__(self, split, preprocess):
        self.split, self.preprocess = split, preprocess

    @staticmethod
    def digests(source, reading, threads):
        return (digest(path.read_bytes()) for path in source.media(np.arange(source.count)))

    @staticmethod
    def store(source, rows, reading, threads, write):
        def fill(batch):
            signals = [path.read_bytes() for path in source.media(np.array(batch["sample_id"]))]
            return {"digest": list(map(digest, signals)), "signal": signals}

        write(fill, 7, "signal")
        return {}

    def __call__(self, rows):
        return self.preprocess(self.split.cells("signal", rows))

    def groups(self, rows, scale):
        return in_batches(rows, 5)


class Scale:
    def __call__(self, signals):
        return {"pixels": torch.tensor([list(signal) for signal in signals]) / 255}

    def example(self):
        return self([bytes(8), b"abcdefgh"])

    def describe(self):
        return "Signals."


def build(blueprint):
    network = perceptron(8, len(blueprint.shape.outputs), depth=2, width=8)
    network.embed.weight.data, network.embed.bias.data = torch.eye(8), torch.zeros(8)
    return Network(Mlp(network), Scale(), blueprint.shape)


@pytest.fixture
def signals(lab, monkeypatch):
    """Writes a study of 24 signals in two class folders, which a table also lists without their suffix."""
    about = {"noun": "signals", "suffixes": (".sig",), "usual_format": "a .sig file", "settings": ()}
    kind = InputKind(f"{__name__}:Signals", name="signal", **about)
    same = vars(TASKS.entries["text-classification"])
    task = Traits(**same | {"name": "signal-classification", "inputs": ("signal",), "columns": ("signal", "label")})
    family = Family(f"{__name__}:build", ("signal",), name="signal_mlp")
    for registry, record in ((INPUTS, kind), (TASKS, task), (FAMILIES, family)):
        monkeypatch.setitem(registry.entries, record.name, record)
    names = [f"{'high' if row < 12 else 'low'}/{row:02}" for row in range(24)]
    for row, name in enumerate(names):
        (path := lab.folder / "signals" / f"{name}.sig").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes([row, *[250 * (row < 12)] * 7]))
    (lab.folder / "labels.csv").write_text("file,label\n" + "".join(f"{name},{name[:-3]}\n" for name in names))

    def write(files, **run):
        dataset = {"task": task.name, "files": {"train": files}}
        return lab.write(
            {"datasets": {"data": dataset}, "models": {"net": {"family": family.name}}, "run": run}, base={}
        )

    return write


@pytest.mark.parametrize("files", ["signals", ["labels.csv", "signals"]])
def test_a_new_kind_is_read_from_class_folders_and_through_a_table(lab, signals, files):
    lab.run(study := signals(files))
    cache = FeatureCache(lab.folders(study, "cache")[0])
    assert (cache.read(0)[:, 0] * 255).round().tolist() == list(range(24))
    assert cache.column("label").tolist() == [0] * 12 + [1] * 12


def test_a_new_kind_is_cut_and_trained_on(lab, signals):
    study = signals("signals", data={"split": {"test": 8}}, train={"steps": 30, "lr": 0.02})
    lab.run(study)
    assert lab.table(study, "layers").filter(metric="accuracy", layer=2)["value"].item() == 1


def test_its_files_and_models_are_refused_for_other_kinds(lab, signals):
    with pytest.raises(InputError, match="holds signals, and the task is image-classification"):
        lab.run(lab.write({"datasets": {"bars": {"files": {"train": "signals"}}}}))
    with pytest.raises(InputError, match="does image-classification, and 'bars' is signal-classification"):
        lab.freeze(lab.write({"datasets": {"bars": {"task": "signal-classification"}}}))
