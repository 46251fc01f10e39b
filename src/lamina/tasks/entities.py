"""The metrics of tagging. Entities are found as conlleval and seqeval's default mode find them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.tags import ENTITY_TAG, marks_entities
from lamina.tasks.metrics import Metrics, Scores

_PLACES = 5
_OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(_PLACES)
_LETTERS = {"B": _BEGIN, "I": _INSIDE, "M": _INSIDE, "E": _END, "L": _END, "S": _SINGLE, "U": _SINGLE}


def entity_codes(classes: Sequence[str], tags: Sequence[str]) -> NDArray[np.int32] | None:
    """For each tag, its entity's kind and its place in that as one number. None unless `classes` mark entities."""
    if not marks_entities(classes):
        return None
    kinds: dict[str | None, int] = {}
    parts = [(match["kind"], match["place"]) if (match := ENTITY_TAG.fullmatch(tag)) else (None, None) for tag in tags]
    codes = [
        _PLACES * kinds.setdefault(kind, len(kinds)) + _LETTERS.get(place or "", _OUTSIDE) for kind, place in parts
    ]
    return np.array(codes, np.int32)


def of_tags(scores: Scores, labels: NDArray[Any], *_: object) -> Metrics:
    """The loss is of the words whose tag the head has. Each sentence's words must be together, and in order."""
    losses = np.ma.masked_invalid(scores["loss"]).mean(axis=1, dtype=np.float64).filled(np.nan)
    metrics = {"accuracy": (scores["prediction"] == labels).mean(axis=1), "loss": losses}
    if "tag" in scores:
        opens = scores["opens"][0]
        metrics["f1"] = np.array([entity_f1(own, scores["tag"][0], opens) for own in scores["predicted_tag"]])
    return metrics


def entity_f1(predicted: NDArray[Any], true: NDArray[Any], opens: NDArray[np.bool_]) -> float:
    """Over all entities. One is right if its kind and both its ends are. `opens` marks each sentence's first word."""
    ours, theirs = _entities(predicted, opens), _entities(true, opens)
    total = len(ours) + len(theirs)
    return 2 * len(ours & theirs) / total if total else np.nan


def _entities(codes: NDArray[Any], opens: NDArray[np.bool_]) -> set[tuple[int, int, int]]:
    kinds, places = np.divmod(codes, _PLACES)
    joined = np.isin(places[:-1], (_BEGIN, _INSIDE)) & np.isin(places[1:], (_INSIDE, _END))
    joined &= (kinds[:-1] == kinds[1:]) & ~opens[1:]
    firsts = np.flatnonzero((places != _OUTSIDE) & ~np.append(False, joined))
    lasts = np.flatnonzero((places != _OUTSIDE) & ~np.append(joined, False))
    return set(zip(kinds[firsts].tolist(), firsts.tolist(), lasts.tolist(), strict=True))
