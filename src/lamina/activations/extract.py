"""Running a network over a split, and caching every layer."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from lamina.activations.parquet import FeatureWriter
from lamina.activations.scores import ScoreWriter
from lamina.models.build import Network
from lamina.tasks.scoring import stack_layers
from lamina.tasks.task import Batch, Task


@torch.no_grad()
def cache_layers(
    network: Network, task: Task, batches: Iterable[Batch], folder: Path, rows: str, progress: Callable[[int], None]
) -> None:
    """Write the features of layers 0 to L and, if the head is trained, its scores at layers 1 to L.

    `rows` names the data that the sample ids refer to.
    """
    model, done = network.model, 0
    with FeatureWriter(folder, rows=rows) as feature_file, ScoreWriter(folder) as score_file:
        for batch in batches:
            state = model.embed(batch.inputs)
            # Copied at once: a later block may work in place.
            features = {0: model.feature(state).to("cpu", torch.float32, copy=True).numpy()}
            scores = []
            for layer in range(1, model.depth + 1):
                state = model.block(layer, state)
                features[layer] = model.feature(state).to("cpu", torch.float32, copy=True).numpy()
                if network.has_trained_head:
                    scores.append(task.score(model, state, batch))
            labels = batch.labels.cpu().numpy()
            feature_file.write({"sample_id": batch.sample_ids, "label": labels}, features)
            if scores:
                score_file.write(batch.sample_ids, labels, stack_layers(scores))
            progress(done := done + len(labels))
