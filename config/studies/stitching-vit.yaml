# Stitching (Bansal, Nakkiran and Barak 2021) between the standard ViTs of aligned-vit, whose trainings it shares.
name: stitching-vit
datasets:
  fashion: {hub: zalando-datasets/fashion_mnist, split: {validation: 1000}}
models:
  vit-6x48:
    timm: vit_tiny_patch16_224
    pretrained: false
    preprocess: {size: 28}
    args: {patch_size: 7, embed_dim: 48, depth: 6, num_heads: 3, mlp_ratio: 2}
run:
  train: {steps: 1200, batch_size: 128, lr: 3e-3, weight_decay: 0.05}
grid:
  seed: [0, 1, 2, 3, 4]
analyses:
  stitching:
    - {name: seeds, vary: seed, bottom_seed: next, fit: [least-squares, task], max_rows: 4000}
claims:
  - &connected
    claim: ViTs from different seeds are stitching-connected
    source: Bansal et al. 2021
    published: about -1 to +5 points
    figure: {experiment: seeds, fit: task, metric: penalty, over: max}
    expect: lower
    than: 0.05
    given:
      - &learned {claim: The networks learned the task, figure: {metric: accuracy, layer: last}, expect: higher, than: 0.8}
      - claim: An untrained bottom does not stitch in
        figure: &untrained {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
        expect: higher
        than: 0.05
  - <<: *connected
    claim: An untrained ViT bottom is not
    published: up to about 34 points, for a ResNet
    figure: *untrained
    expect: higher
    given: [*learned]
