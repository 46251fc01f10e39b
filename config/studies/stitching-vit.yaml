# Bansal, Nakkiran and Barak's stitching experiments at CPU size, with a small ViT.
name: stitching-vit
datasets:
  cifar10: {hub: uoft-cs/cifar10, split: {validation: 0}, limit: {train: 20000, test: 2000}}
models:
  vit-6x64:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 8, embed_dim: 64, depth: 6, num_heads: 4, mlp_ratio: 2}
run:
  seed: 1
  train: {lr: 2e-3, weight_decay: 0.05, steps: 400, samples: 10000, augment: [crop, flip]}
grid:
  variant:
    base: {train.snapshots: [1]}
    early: {train.snapshots: [1], snapshot: 1}
    few: {train.samples: 1000}
    narrow: {model_args.embed_dim: 16}
    simclr: {train.objective: simclr}
    coarse:
      data.coarse: {animal: [bird, cat, deer, dog, frog, horse], object: [airplane, automobile, ship, truck]}
    noise-50: {train.label_noise: 0.5}
    noise-100: {train.label_noise: 1.0}
    disjoint: {train.subset: 1}
    frozen-2: {train.frozen_layers: 2, train.start_from: {train.samples: 1000}}
    frozen-4: {train.frozen_layers: 4, train.start_from: {train.samples: 1000}}
  include:
    - {variant: base, seed: 0}
    - {variant: base, seed: 2}
analyses:
  stitching:
    - &shared
      name: seeds
      vary: seed
      where: {variant: base}
      bottom_seed: next
      fit: [least-squares, task]
      max_rows: 1000
      controls: [self, random]
    - &with-base
      name: disjoint-data
      bottom: {variant: disjoint, seed: 1}
      top: {variant: base, seed: 0}
      fit: [least-squares, task]
      max_rows: 1000
    - {<<: *with-base, name: self-supervision, bottom: {variant: simclr}}
    - {<<: *with-base, name: coarse-labels, bottom: {variant: coarse}}
    - {<<: *with-base, name: label-noise, bottom: {variant: [noise-50, noise-100]}}
    - {<<: *with-base, name: data-size, bottom: {variant: few}, both_directions: true, controls: [self]}
    - {<<: *with-base, name: width, bottom: {variant: narrow}, both_directions: true, controls: [self]}
    - {<<: *with-base, name: training-time, bottom: {variant: early}, both_directions: true, controls: [self]}
    - {<<: *shared, name: fine-tuning, top: {seed: 0}, fit: [task, fine-tune]}
    - {<<: *shared, name: all-layers, top: {seed: 0}, cuts: all, layers: [1, 3, 6], controls: []}
claims:
  - &connected
    claim: ViTs from different seeds are stitching-connected
    source: Bansal et al. 2021
    published: about -1 to +5 points
    figure: {experiment: seeds, fit: task, metric: penalty, over: max}
    expect: lower
    than: 0.05
  - <<: *connected
    claim: An untrained ViT bottom is not
    published: up to about 34 points, for a ResNet
    figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
    expect: higher
