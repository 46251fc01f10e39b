"""One number for each row, as in STS-B."""

from torch import Tensor
from torch.nn.functional import mse_loss

from lamina.models.layered import LayeredModel, State
from lamina.tasks.softening import teaching
from lamina.tasks.task import Batch, Task


class Regression(Task):
    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        targets, soft = batch.labels, batch.softening
        if soft.teacher is not None and soft.teacher_share is not None:
            targets = targets.lerp(teaching(model, soft.teacher)[:, 0], soft.teacher_share)
        return mse_loss(model.readout(state)[:, 0].float(), targets)

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        estimate = model.readout(state)[:, 0].float()
        return {"estimate": estimate, "loss": (estimate - batch.labels) ** 2}
