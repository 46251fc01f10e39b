# Aligned fine-tuning of BERT-base on six GLUE tasks (Jiang, Zhou and Zhu 2025).
name: full-bert-glue
datasets:
  sst2: &glue
    task: text-classification
    hub: nyu-mll/glue
    subset: sst2
    hub_splits: {train: train, test: validation}   # GLUE's test rows have no labels
    text: sentence
    label: label
    max_length: 256
  mrpc: {<<: *glue, subset: mrpc, text: sentence1, text_pair: sentence2}
  qnli: {<<: *glue, subset: qnli, text: question, text_pair: sentence}
  mnli: {<<: *glue, subset: mnli, text: premise, text_pair: hypothesis, hub_splits: {train: train, test: validation_matched}}
  rte: {<<: *glue, subset: rte, text: sentence1, text_pair: sentence2}
  qqp: {<<: *glue, subset: qqp, text: question1, text_pair: question2}
models:
  bert: {hf: google-bert/bert-base-uncased}
run:
  train: {epochs: 3, batch_size: 32, lr: 2e-5, schedule: linear}
grid:
  dataset: [sst2, mrpc, qnli, mnli, rte, qqp]
  train.objective: [standard, aligned, per-layer]
  seed: [0, 1, 2]
analyses:
  similarity: {measures: [cosine, cka]}
  exits: {rules: [confidence, patience]}
resources:
  train: {gpus: 1, threads: 4, memory: 32GB, time: 12h}
  cache: {gpus: 1, threads: 4, memory: 32GB, time: 1h}
  analyse: {threads: 4, memory: 16GB, time: 1h}
claims:
  - &aligned
    claim: Aligned training raises accuracy at half depth
    source: Jiang et al. 2025
    published: aligned, about 0.90 on SST-2, 0.89 on QNLI and 0.82 on MNLI
    each: dataset
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, layer: middle}
    expect: higher
  - <<: *aligned
    claim: Aligned training costs the last layer less than one point
    published: aligned, about 0.91 on SST-2, 0.91 on QNLI and 0.85 on MNLI
    figure: {metric: accuracy, layer: last}
    than: -0.01
  - <<: *aligned
    claim: Aligned training raises similarity to the last layer
    published:
    figure: {metric: cosine_to_last, over: mean, layers: [first, last-1]}
  - <<: *aligned
    claim: One classifier matches one for each layer
    published:
    compare: {train.objective: [aligned, per-layer]}
    figure: {metric: accuracy, over: mean}
    expect: equal
    margin: 0.01
