# Aligned training (Jiang, Zhou and Zhu 2025), with a small ViT on a task that it can learn in minutes.
name: aligned-vit
datasets:
  fashion: {hub: zalando-datasets/fashion_mnist, split: {validation: 1000}}
  digits: {builtin: digits}
models:
  vit-6x48:
    timm: vit_tiny_patch16_224
    pretrained: false
    preprocess: {size: 28}
    args: {patch_size: 7, embed_dim: 48, depth: 6, num_heads: 3, mlp_ratio: 2}
run:
  train: {steps: 1200, batch_size: 128, lr: 3e-3, weight_decay: 0.05}
grid:
  data:
    fashion: {dataset: fashion}
    # Transfer: standard training on digits, from a model that was trained on Fashion-MNIST.
    from-standard: &transfer
      dataset: digits
      train.steps: 150
      train.start_from: {dataset: fashion, train.steps: 1200, train.objective: standard}
    from-aligned: {<<: *transfer, train.start_from: {dataset: fashion, train.steps: 1200, train.objective: aligned}}
  train.objective: [standard, aligned, per-layer]
  train.weighting: [linear, uniform]
  seed: [0, 1, 2, 3, 4]
  exclude:
    - {data: [from-standard, from-aligned], train.objective: [aligned, per-layer]}
    - {data: from-aligned, train.weighting: uniform}
    - {train.objective: per-layer, train.weighting: uniform}
analyses:
  selection: {scores: [nc1], max_rows: 5000, probe: false}
  lens: {}
  exits: {rules: [confidence], equal_cost: confidence, timing: false}
claims:   # The bounds and margins are lamina's, where the paper speaks in words.
  - &paper
    claim: Similarity to the last layer rises with every layer
    source: Jiang et al. 2025
    where: {data: fashion, train.objective: standard}
    figure: {metric: cosine_to_last, over: smallest-rise, layers: [first, last-1]}
    expect: higher
    than: 0
    given:
      - &learned
        claim: The standard networks learned the task
        figure: {metric: accuracy, layer: last}
        where: {data: fashion, train.objective: standard}
        expect: higher
        than: 0.8
  - <<: *paper
    claim: Under aligned training, accuracy rises with every layer
    where: {data: fashion, train.objective: aligned, train.weighting: linear}
    figure: {metric: accuracy, over: smallest-rise}
  - &aligned
    <<: *paper
    claim: Aligned training raises shallow accuracy
    where: {data: fashion, train.weighting: linear}
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, over: mean, layers: [first, middle]}
  - <<: *aligned
    claim: It raises shallow accuracy above that of a standard model with a tuned lens
    source: after Jiang et al. 2025 and Belrose et al. 2023
    compare: {train.objective: [aligned, standard], figure.metric: [accuracy, lens_accuracy]}
  - <<: *aligned
    claim: Aligned training raises similarity to the last layer
    figure: {metric: cosine_to_last, over: mean, layers: [first, last-1]}
  - <<: *aligned
    claim: Aligned training raises early saturation
    figure: {metric: saturated_at, over: sum, layers: [first, middle]}
  - <<: *aligned
    claim: Aligned training raises neural collapse (lowers NC1)
    figure: {metric: nc1, over: mean}
    expect: lower
  - <<: *aligned
    claim: Aligned training lowers effective depth
    published: 12 against about 7, for DeiT-S on CIFAR-10
    figure: {column: effective_depth_relative}
    expect: lower
  - <<: *aligned
    claim: Aligned training costs the last layer less than one point
    published: about 0.92 against 0.88, for DeiT-S on CIFAR-10
    figure: {metric: accuracy, layer: last}
    than: -0.01
  - &weights
    <<: *paper
    claim: Linear weights beat uniform ones at the last layer
    where: {data: fashion, train.objective: aligned}
    compare: {train.weighting: [linear, uniform]}
    figure: {metric: accuracy, layer: last}
  - <<: *weights
    claim: Uniform weights beat linear ones at the first layer
    compare: {train.weighting: [uniform, linear]}
    figure: {metric: accuracy, layer: first}
  - &one
    <<: *aligned
    claim: With early exit at equal cost, one classifier matches one for each layer
    published: 77.96% at 1.36× against 78.32% at 1.42×, for DeiT-S on ImageNet
    compare: {train.objective: [aligned, per-layer]}
    figure: {metric: exit_accuracy, layer: 4}   # 1.5×, the nearest to those
    expect: equal
    margin: 0.01
  - <<: *one
    claim: One classifier matches one for each layer in mean accuracy
    source: after Jiang et al. 2025
    published:
    figure: {metric: accuracy, over: mean}
  - <<: *paper
    claim: Transfer from an aligned model loses less than one point
    where: {}
    compare: {data: [from-aligned, from-standard]}
    figure: {metric: accuracy, layer: last}
    than: -0.01
    given:
      - *learned
      - {<<: *learned, claim: They learned the new task, where: {data: from-standard}}
