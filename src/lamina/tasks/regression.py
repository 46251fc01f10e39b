"""One number for each row, as in STS-B."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import mse_loss

from lamina.data.prepared import PreparedSplit
from lamina.measures.probe import pearson
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.examples import SplitExamples
from lamina.tasks.rows import row_examples
from lamina.tasks.softening import teaching
from lamina.tasks.task import Batch, Metrics, Scores, Task


class Regression(Task):
    merit = "pearson"

    def examples(self, split: PreparedSplit, network: Network) -> SplitExamples:
        return row_examples(split, network)

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        targets, soft = batch.labels, batch.softening
        if soft.teacher is not None and soft.teacher_share is not None:
            targets = targets.lerp(teaching(model, soft.teacher)[:, 0], soft.teacher_share)
        return mse_loss(model.readout(state)[:, 0].float(), targets)

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        estimate = model.readout(state)[:, 0].float()
        return {"estimate": estimate, "loss": (estimate - batch.labels) ** 2}

    def metrics(self, scores: Scores, labels: NDArray[Any]) -> Metrics:
        from scipy.stats import rankdata

        return {
            "pearson": np.array([pearson(estimates, labels) for estimates in scores["estimate"]]),
            "spearman": np.array([pearson(rankdata(estimates), rankdata(labels)) for estimates in scores["estimate"]]),
            "loss": scores["loss"].mean(axis=1, dtype=np.float64),
        }


REGRESSION = Regression()
