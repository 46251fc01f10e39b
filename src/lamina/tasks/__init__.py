"""What joins a model to data: batches, a loss and metrics. One file for each kind of task."""
