"""How the ablation's numbers are written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lamina.report.groups import Layout

_SHARES = frozenset({"accuracy", "lens_accuracy", "f1", "probe_f1", "ap", "ap50", "retrieval"})


@dataclass(frozen=True)
class Unit:
    words: str
    """Such as "test accuracy"."""
    is_share: bool
    """Then it is shown in per cent, and its differences in points."""
    sign: int
    """1 if higher is better, and otherwise -1."""

    @classmethod
    def of(cls, row: Mapping[str, Any], layout: Layout) -> "Unit":
        metric = row["metric"]
        usual = layout.metrics[metric].axis if metric in layout.metrics else metric
        usual = usual.lower() if metric.endswith(("accuracy", "loss", "probe", "retrieval")) else usual
        return cls(
            f"{row['split']} {layout.words(usual, metric)}", metric in _SHARES, 1 if row["better"] == "higher" else -1
        )

    @property
    def scale(self) -> int:
        return 100 if self.is_share else 1

    def text(self, value: float, sign: str = "") -> str:
        """A value too small for the usual digits gets one more, so that it does not pass for 0."""
        value, digits = value * self.scale, 1 if self.is_share else 3
        digits += not round(value, digits) and bool(round(value, digits + 1))
        return f"{round(value, digits) + 0.0:{sign if round(value, digits) else ''}.{digits}f}".replace("-", "−")


def is_noise(row: Mapping[str, Any]) -> bool:
    return row["low"] is not None and row["low"] <= 0 <= row["high"]
