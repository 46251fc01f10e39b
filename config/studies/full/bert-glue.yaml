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
  exits: {rules: [confidence, patience], equal_cost: confidence}
  lens: {max_rows: 20000, steps: 500}
resources:
  train: {gpus: 1, threads: 4, memory: 32GB, time: 12h}
  cache: {gpus: 1, threads: 4, memory: 32GB, time: 1h}
  analyse: {threads: 4, memory: 16GB, time: 1h}
claims:   # The bounds and margins are lamina's.
  - &aligned
    claim: Aligned training raises accuracy at half depth
    source: Jiang et al. 2025
    published: aligned, about 0.90 on SST-2, 0.89 on QNLI and 0.82 on MNLI
    each: dataset
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, layer: middle}
    expect: higher
    given: &trained
      - &learned
        claim: The standard network learned the task
        figure: {metric: accuracy, layer: last}
        each: dataset
        expect: higher
        where: {dataset: [sst2, qnli, qqp], train.objective: standard}
        than: 0.85
      - {<<: *learned, where: {dataset: [mrpc, mnli], train.objective: standard}, than: 0.75}
      - {<<: *learned, where: {dataset: rte, train.objective: standard}, than: 0.53}
  - <<: *aligned
    claim: Aligned training costs the last layer less than one point
    published: aligned, about 0.91 on SST-2, 0.91 on QNLI and 0.85 on MNLI
    figure: {metric: accuracy, layer: last}
    than: -0.01
  - <<: *aligned
    claim: Aligned training raises similarity to the last layer
    published:
    figure: {metric: cosine_to_last, over: mean, layers: [first, last-1]}
  - &one
    <<: *aligned
    claim: With early exit at equal cost, one classifier matches one for each layer
    published:
    compare: {train.objective: [aligned, per-layer]}
    figure: {metric: exit_accuracy, over: mean}   # over every cost from 1 layer to 12
    expect: equal
    margin: 0.01
  - <<: *one
    claim: One classifier matches one for each layer in mean accuracy
    source: after Jiang et al. 2025
    figure: {metric: accuracy, over: mean}
  - <<: *aligned
    claim: At half depth, aligned training beats the tuned lens of a standard run
    source: after Jiang et al. 2025 and Belrose et al. 2023
    published:
    compare: {train.objective: [aligned, standard], figure.metric: [accuracy, lens_accuracy]}
  - claim: Cosine tracks CKA
    source: Jiang et al. 2025
    each: dataset
    where: {train.objective: standard}
    figure: {column: cosine_tracks_cka_debiased}
    expect: higher
    than: 0.8
    given: *trained
