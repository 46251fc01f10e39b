"""How the peak memory of `prepare` grows with a text file's rows."""

import json
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Figure, peak_memory
from lamina.launch.folder import freeze, results_at
from lamina.steps.runner import run_step
from lamina.study.load import load_study

SMALL, LARGE = 100_000, 1_000_000
FORMATS: dict[str, tuple[str, Callable[[str, int], str]]] = {
    "CSV": ("rows.csv", lambda text, label: f'"{text}, too",{label}'),
    "JSON Lines": ("rows.jsonl", lambda text, label: json.dumps({"text": text, "label": label})),
    "labelled lines": ("rows.label", lambda text, label: f"__label__{label} {text}"),
    "plain text": ("rows.txt", lambda text, _: text),
}


def run() -> Iterator[Figure]:
    for kind in FORMATS:
        peaks = []
        for rows in (SMALL, LARGE):
            with tempfile.TemporaryDirectory() as folder:
                peaks.append(peak_memory(prepare, write(Path(folder), kind, rows)))
        detail = f"{peaks[1] / 1e6:.0f} MB, {peaks[0] / 1e6:.0f} MB"
        yield Figure(
            f"{kind}: peak memory, 1,000,000 rows over 100,000", peaks[1] / peaks[0], at_most=1.3, detail=detail
        )


def write(folder: Path, kind: str, rows: int) -> Path:
    """A study of one file, in which every hundredth text is a copy of the one before."""
    (name, line), chance = FORMATS[kind], random.Random(0)
    words, text = [f"word{number}" for number in range(1_000)], ""
    with (folder / name).open("w") as file:
        file.write("text,label\n" if kind == "CSV" else "")
        for row in range(rows):
            text = text if row % 100 == 99 else " ".join(chance.choices(words, k=12))
            file.write(f"{line(text, chance.randrange(4))}\n")
    task, family = ("language-modelling", "gpt2") if kind == "plain text" else ("text-classification", "bert")
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text(json.dumps({"model_type": family}))
    data = {"task": task, "files": {"train": name}, "split": {"test": 0.1, "validation": 0.1}}
    study = {"datasets": {"rows": data}, "models": {"model": {"hf": "./model", "pretrained": False}}}
    (folder / "study.yaml").write_text(json.dumps(study | {"run": {"train": {"epochs": 1}}}))
    return folder / "study.yaml"


def prepare(study: Path) -> None:
    """The step of the training split, which is the largest."""
    frozen = freeze([load_study(study)], results_at(study.parent / "results"), preview=False)
    steps = frozen.plan.steps.values()
    if run_step(
        frozen, next(step.key for step in steps if step.kind == "prepare" and step.settings["split"] == "train")
    ):
        raise RuntimeError("prepare failed")
