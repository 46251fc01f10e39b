"""How the report shows the metrics of tasks."""

from lamina.study.analysis import Metric

TASK_METRICS = {
    "accuracy": Metric(
        "Accuracy by layer",
        "Accuracy",
        "The last layer's classifier, applied to each layer. A curve that is high early means that later layers "
        "add little.",
    ),
    "f1": Metric(
        "F1 by layer",
        "F1",
        "By the last layer's classifier: of the positive of two classes, the mean over more, or for tags, of whole "
        "entities.",
    ),
    "matthews": Metric(
        "Matthews correlation by layer",
        "Matthews correlation",
        "Of the same classifier: 0 is chance, and 1 is perfect.",
    ),
    "pearson": Metric(
        "Pearson correlation by layer",
        "Pearson correlation",
        "Between the labels and the last layer's head at each layer.",
    ),
    "spearman": Metric(
        "Spearman correlation by layer",
        "Spearman correlation",
        "Between the ranks of the labels and of each layer's estimates: the head's, or the cosine between two texts.",
    ),
    "ap50": Metric(
        "AP50 by layer",
        "AP50",
        "Average precision of each decoder layer's boxes, where an overlap of one half is right.",
    ),
    "ap": Metric("AP by layer", "AP", "COCO's average precision, over overlaps from 0.5 to 0.95."),
    "retrieval": Metric(
        "Retrieval by layer",
        "Recall at 1",
        "How often this layer of one tower finds its own image or caption first, among the other tower's outputs.",
    ),
    "loss": Metric("Loss by layer", "Loss", "The task's loss at each layer; lower is better."),
}
