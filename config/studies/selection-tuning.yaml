# Three layers at l* against the top three, the middle three and all, on a part of TREC.
name: selection-tuning
datasets:
  trec:
    task: text-classification
    hub: SetFit/TREC-QC
    text: text
    label: label_coarse_original
    max_length: 14
    split: {validation: 200}
models:
  # A reranker, whose top layers serve another task. In sentence encoders of this size l* is the last layer, which
  # would leave nothing to compare.
  minilm: {hf: cross-encoder/ms-marco-MiniLM-L6-v2, head: new}
run:
  train:
    steps: 120
    batch_size: 16
    schedule: linear
    validate_every: 120
    select: {score: variability, pooling: mean, rows: 2000}
  cache: {layers: [1]}   # the readout is scored at every layer, and nothing here needs the features
grid:
  train.layers: [down-3, down-3-cut, top-3, mid-3, full]
  method:
    fine-tuning: {train.lr: 2e-4}
    adapters: {train.lr: 1e-3, train.adapters: {width: 96}}   # a quarter of the width, as in the paper
  seed: [0, 1, 2]
claims:
  - claim: Three layers at l* beat the top three
    source: &paper Xie et al. 2022
    published: Better, for RoBERTa-large on GLUE
    figure: &score {metric: accuracy, layer: last}
    compare: {train.layers: [down-3, top-3]}
    each: method
    expect: higher
  - claim: Three layers at l* beat the middle three
    source: *paper
    published: Better, for RoBERTa-large on GLUE
    figure: *score
    compare: {train.layers: [down-3, mid-3]}
    each: method
    expect: higher
  - claim: The head does better on the last layer than on l*
    source: *paper
    published: Better, for RoBERTa-large on GLUE
    figure: *score
    compare: {train.layers: [down-3, down-3-cut]}
    each: method
    expect: higher
