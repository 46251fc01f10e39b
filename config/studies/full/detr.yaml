# DETR's decoder, where the aligned loss is its auxiliary decoding loss (Jiang, Zhou and Zhu 2025). The published model
# was trained with that loss. Tuning it further, with and without, is lamina's choice in place of 300 epochs from
# scratch. COCO 2017 comes from cocodataset.org.
name: full-detr
datasets:
  coco:
    task: detection
    files:
      train: [~/data/coco/annotations/instances_train2017.json, ~/data/coco/train2017]
      test: [~/data/coco/annotations/instances_val2017.json, ~/data/coco/val2017]
    split: {validation: 1000}
models:
  detr: {hf: facebook/detr-resnet-50}
grid:
  method:
    published: {}
    standard: &tuned {train: {epochs: 12, batch_size: 8, lr: 1e-5, weight_decay: 1e-4, clip: 0.1, warmup: 0.01}}
    aligned: {<<: *tuned, train.objective: aligned, train.weighting: uniform}
  seed: [0, 1, 2]
analyses:
  similarity: {measures: [cosine, cka]}
resources:
  prepare: {threads: 16, memory: 32GB, time: 4h}
  train: {gpus: 1, threads: 8, memory: 64GB, time: 4d}
  cache: {gpus: 1, threads: 8, memory: 32GB, time: 2h}
  analyse: {threads: 8, memory: 32GB, time: 2h}
claims:
  - &published
    claim: AP rises with every layer of the published decoder
    source: after Jiang et al. 2025
    where: {method: published}
    figure: {metric: ap, over: smallest-rise}
    expect: higher
    than: 0
    given:
      - &detects
        claim: The network finds the objects
        where: {method: published}
        figure: {metric: ap, layer: last}
        expect: higher
        than: 0.3
  - <<: *published
    claim: Similarity to the last layer rises with every layer
    figure: {metric: cosine_to_last, over: smallest-rise}
  - &aligned
    claim: The auxiliary loss raises the inner layers' AP
    source: after Jiang et al. 2025
    compare: {method: [aligned, standard]}
    figure: {metric: ap, over: mean, layers: [first, last-1]}
    expect: higher
    given:
      - {<<: *detects, where: {method: [standard, aligned]}, each: method}
  - <<: *aligned
    claim: The auxiliary loss raises similarity to the last layer
    figure: {metric: cosine_to_last, over: mean, layers: [first, last-1]}
