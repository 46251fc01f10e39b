# Aligned training (Jiang, Zhou and Zhu 2025) at a size for two CPU cores. Verdicts: docs/results.md.
name: aligned-vit
datasets:
  cifar10: {task: image-classification, hub: uoft-cs/cifar10}
  fashion:
    task: image-classification
    hub: zalando-datasets/fashion_mnist
    limit: {train: 10000, validation: 1000, test: 5000}
models:
  vit-4x32:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 8, embed_dim: 32, depth: 4, num_heads: 2, mlp_ratio: 2}
  vit-6x64:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 8, embed_dim: 64, depth: 6, num_heads: 4, mlp_ratio: 2}
run:
  train: {epochs: 3, batch_size: 128, lr: 3e-3, weight_decay: 0.05}
grid:
  data:
    cifar10: {dataset: cifar10}
    fashion: {dataset: fashion, model_args.patch_size: 7}   # 4 × 4 patches, as on CIFAR-10
    # Transfer: standard training on Fashion-MNIST, from a model that was trained on CIFAR-10.
    from-standard: {dataset: fashion, train.start_from: {dataset: cifar10, train.objective: standard}}
    from-aligned: {dataset: fashion, train.start_from: {dataset: cifar10, train.objective: aligned}}
  model: [vit-4x32, vit-6x64]
  train.objective: [standard, aligned]
  train.weighting: [linear, uniform]
  seed: [0, 1, 2]
  exclude:
    - {data: [from-standard, from-aligned]}
  include:
    - {data: cifar10, model: vit-4x32, train.objective: per-layer, seed: 0}
    - {data: cifar10, model: vit-4x32, train.objective: per-layer, seed: 1}
    - {data: cifar10, model: vit-4x32, train.objective: per-layer, seed: 2}
    - {data: from-standard, model: vit-6x64, seed: 0}
    - {data: from-standard, model: vit-6x64, seed: 1}
    - {data: from-standard, model: vit-6x64, seed: 2}
    - {data: from-aligned, model: vit-6x64, train.weighting: linear, seed: 0}
    - {data: from-aligned, model: vit-6x64, train.weighting: linear, seed: 1}
    - {data: from-aligned, model: vit-6x64, train.weighting: linear, seed: 2}
analyses:
  similarity: {measures: [cosine, cka]}
  selection: {scores: [nc1, nc2, nc3, nc4], max_rows: 5000, probe: false}
claims:   # The bounds and margins are lamina's, where the paper speaks in words.
  - &paper
    claim: Similarity to the last layer rises with every layer
    source: Jiang et al. 2025
    each: [data, model]
    where: {data: [cifar10, fashion], train.objective: standard}
    figure: {metric: cosine_to_last, over: smallest-rise, layers: [first, last-1]}
    expect: higher
    than: 0
  - <<: *paper
    claim: Cosine tracks CKA
    figure: {column: cosine_tracks_cka}
    than: 0.8
  - <<: *paper
    claim: Under aligned training, accuracy rises with every layer
    where: {data: [cifar10, fashion], train.objective: aligned, train.weighting: linear}
    figure: {metric: accuracy, over: smallest-rise}
  - &aligned
    <<: *paper
    claim: Aligned training raises shallow accuracy
    where: {data: [cifar10, fashion], train.weighting: linear}
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, over: mean, layers: [first, middle]}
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
    where: {data: [cifar10, fashion], train.objective: aligned}
    compare: {train.weighting: [linear, uniform]}
    figure: {metric: accuracy, layer: last}
  - <<: *weights
    claim: Uniform weights beat linear ones at the first layer
    compare: {train.weighting: [uniform, linear]}
    figure: {metric: accuracy, layer: first}
  - <<: *aligned
    claim: One classifier matches one for each layer
    published: 77.96% against 78.32% with early exit, for DeiT-S on ImageNet
    where: {data: cifar10, model: vit-4x32, train.weighting: linear}
    compare: {train.objective: [aligned, per-layer]}
    figure: {metric: accuracy, over: mean}
    expect: equal
    margin: 0.01
  - claim: Transfer from an aligned model loses less than one point
    source: Jiang et al. 2025
    compare: {data: [from-aligned, from-standard]}
    figure: {metric: accuracy, layer: last}
    expect: higher
    than: -0.01
