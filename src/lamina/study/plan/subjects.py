"""The network that a run studies: as it comes, or after a `train` step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lamina.study.configs import Config
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step


@dataclass(frozen=True)
class Subject:
    """What a step needs in order to load a network. `lamina.steps.subject` is the other end."""

    words: str
    settings: dict[str, Any]
    training: Step | None = None

    def inputs(self, role: str) -> dict[str, Step]:
        return {role: self.training} if self.training else {}

    def untrained(self, seed: int) -> "Subject":
        """The same architecture with random weights."""
        model = self.settings["model"] | {"pretrained": False}
        return Subject(f"{_architecture(model)} random", {"model": model, "seed": seed})


def plan_subject(config: Config, splits: Mapping[str, Step], sources: Sources) -> Subject:
    model = config.model.identity()
    train = config.run.train
    if train is None:
        words = _architecture(model) if config.seed is None else f"{_architecture(model)} random s{config.seed}"
        return Subject(words, {"model": model, "seed": config.seed})
    words = f"{_architecture(model)} {train.objective} s{config.seed}"
    settings = {"model": model, "seed": config.seed}
    rows = {split: splits[split] for split in ("train", "validation") if split in splits}
    return Subject(words, settings, make_step("train", words, settings | {"train": train.identity()}, rows))


def _architecture(model: Mapping[str, Any]) -> str:
    return str(model["timm"])
