# The strategies of Xie et al. (2022): three layers at l* against other threes, each tuned until its validation score
# levels off. Their RoBERTa-large is too slow to tune on a CPU, and is in full/selection.
name: selection-tuning
datasets:
  trec:   # Its own 500 test rows are too few to tell two strategies apart.
    task: text-classification
    hub: SetFit/TREC-QC
    hub_splits: {train: train}
    text: text
    label: label_coarse_original
    max_length: 16
    split: {validation: 300, test: 2500}
    limit: {train: 1000}
  sst2:
    task: text-classification
    hub: nyu-mll/glue
    subset: sst2
    hub_splits: {train: train, test: validation}   # GLUE's test rows have no labels
    max_length: 32
    split: {validation: 300}
    limit: {train: 2000}
models:
  # A reranker, whose top layers serve another task. In sentence encoders of this size l* is the last layer, which
  # would leave nothing to compare.
  minilm: {hf: cross-encoder/ms-marco-MiniLM-L6-v2, head: new}
run:
  train:
    steps: 2000
    validate_every: 40
    patience: 3
    keep: best
    batch_size: 16
    schedule: constant
    warmup: 0.01
    select: {score: variability, pooling: mean, rows: 2000}
  cache: {layers: [1]}   # the readout is scored at every layer, and nothing here needs the features
grid:
  dataset: [trec, sst2]
  train.layers: [down-3, down-3-cut, top-3, mid-3]
  method:
    fine-tuning: {train.lr: 1e-4}
    adapters: {train.lr: 1e-3, train.adapters: {width: 96}}   # a quarter of the width, as in the paper
  seed: [0, 1, 2]
  exclude:
    - {dataset: trec, train.layers: mid-3}
    - {dataset: sst2, train.layers: [down-3-cut, top-3]}
claims:
  - &paper
    claim: Three layers at l* beat the top three
    source: Xie et al. 2022
    published: Better, for RoBERTa-large on GLUE
    figure: &score {metric: accuracy, layer: last}
    compare: {train.layers: [down-3, top-3]}
    where: {dataset: trec}
    each: method
    expect: higher
    given:
      - &learned
        claim: Tuning at l* learned the task
        figure: *score
        where: {dataset: trec, train.layers: down-3}
        each: method
        expect: higher
        than: 0.7
  - <<: *paper
    claim: The head does better on the last layer than on l*
    compare: {train.layers: [down-3, down-3-cut]}
  - <<: *paper
    claim: Three layers at l* beat the middle three
    compare: {train.layers: [down-3, mid-3]}
    where: {dataset: sst2}   # See full/selection for the tasks on which the paper says so.
    given:
      - {<<: *learned, where: {dataset: sst2, train.layers: down-3}}
