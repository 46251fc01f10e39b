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
    - {data: cifar10, model: vit-6x64, train.objective: per-layer, seed: 0}
    - {data: cifar10, model: vit-6x64, train.objective: per-layer, seed: 1}
    - {data: cifar10, model: vit-6x64, train.objective: per-layer, seed: 2}
    - {data: from-standard, model: vit-6x64, seed: 0}
    - {data: from-standard, model: vit-6x64, seed: 1}
    - {data: from-standard, model: vit-6x64, seed: 2}
    - {data: from-aligned, model: vit-6x64, seed: 0}
    - {data: from-aligned, model: vit-6x64, seed: 1}
    - {data: from-aligned, model: vit-6x64, seed: 2}
