# Xie et al.'s strategies for RoBERTa-large on GLUE, tuning whole blocks or adapters. Its layer scores are in
# full/selection-scores. The rates, the batch size, when to stop, and the bounds are our choice.
name: full-selection
datasets:
  cola:
    task: text-classification
    hub: nyu-mll/glue
    subset: cola
    hub_splits: &glue {train: train, test: validation}   # GLUE's test rows have no labels
    metrics: [matthews]
  mnli:
    task: text-classification
    hub: nyu-mll/glue
    subset: mnli
    hub_splits: {train: train, test: validation_matched}
  mrpc: {task: text-classification, hub: nyu-mll/glue, subset: mrpc, hub_splits: *glue, metrics: [f1]}
  qnli: {task: text-classification, hub: nyu-mll/glue, subset: qnli, hub_splits: *glue}
  qqp: {task: text-classification, hub: nyu-mll/glue, subset: qqp, hub_splits: *glue, metrics: [f1]}
  sst2: {task: text-classification, hub: nyu-mll/glue, subset: sst2, hub_splits: *glue}
models:
  roberta: {hf: FacebookAI/roberta-large}
run:
  data: {max_length: 128}
  train:
    epochs: 20
    patience: 3   # Tuning ends once three epochs in a row bring no better validation score.
    keep: best
    batch_size: 32
    schedule: constant
    warmup: 0.015
    select: {score: variability, pooling: mean, rows: 20000}
  cache: {layers: [1]}   # the readout is scored at every layer, and no analysis here needs the features
grid:
  dataset: [cola, mnli, mrpc, qnli, qqp, sst2]
  train.layers: [
    down-1, down-2, down-3, down-all, down-1-cut, down-2-cut, down-3-cut, down-all-cut, up,
    top-1, top-2, top-3, mid-1, mid-2, mid-3, mid-1-cut, mid-2-cut, mid-3-cut, full,
  ]
  method:
    fine-tuning: {train.lr: 2e-5}
    adapters: {train.lr: 1e-4, train.adapters: {width: 256}}
  seed: [0, 1, 2]
resources:
  train: {gpus: 1, threads: 4, memory: 32GB, time: 2d}
  cache: {gpus: 1, threads: 4, memory: 16GB, time: 1h}
  analyse: {threads: 4, memory: 8GB, time: 1h}
claims:
  - claim: Three layers at l* beat the top three in accuracy
    source: &paper Xie et al. 2022
    published: Better
    figure: &score {metric: accuracy, layer: last}
    compare: {train.layers: [down-3, top-3]}
    each: [dataset, method]
    expect: higher
    given: &tuned
      - &learned
        claim: Tuning all layers learned the task
        figure: *score
        each: [dataset, method]
        expect: higher
        where: {dataset: [mnli, qnli, qqp], train.layers: full}
        than: 0.85
      - {<<: *learned, where: {dataset: [cola, mrpc], train.layers: full}, than: 0.78}
      - {<<: *learned, where: {dataset: sst2, train.layers: full}, than: 0.9}
  - claim: Three layers at l* beat the middle three in accuracy
    source: *paper
    published: Better
    figure: *score
    compare: {train.layers: [down-3, mid-3]}
    # Where l* is next to the middle layer, as on QQP (14 and 13), the two differ by one block and no gap is claimed.
    # These two tasks are our reading of the paper, and could not be confirmed in its text.
    where: {dataset: [cola, sst2]}
    each: [dataset, method]
    expect: higher
    given: *tuned
  - claim: The head is more accurate on the last layer than on l*
    source: *paper
    published: Better
    figure: *score
    compare: {train.layers: [down-3, down-3-cut]}
    each: [dataset, method]
    expect: higher
    given: *tuned
  - claim: On QQP, tuning up to l* and dropping the rest comes within a point of full tuning's accuracy
    source: *paper
    published: (1, 14, 14) matches full tuning at over 40% less cost
    figure: *score
    compare: {train.layers: [down-all-cut, full]}
    where: {dataset: qqp, method: fine-tuning}
    expect: equal
    margin: 0.01
    given:
      - {<<: *learned, where: {dataset: qqp, method: fine-tuning, train.layers: full}}
