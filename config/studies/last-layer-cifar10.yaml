# What aligned training costs at the last layer, and what each remedy gives back.
name: last-layer-cifar10
datasets:
  cifar10: {task: image-classification, hub: uoft-cs/cifar10}
models:
  vit-6x64:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 8, embed_dim: 64, depth: 6, num_heads: 4, mlp_ratio: 2}
run:
  train: {epochs: 3, batch_size: 128, lr: 3e-3, weight_decay: 0.05}
grid:
  method:
    standard: {train.objective: standard}
    aligned: {train.objective: aligned}
    share: {train.objective: aligned, train.last_share: 0.5}
    ramp-up: {train.objective: aligned, train.ramp: up}
    ramp-down: {train.objective: aligned, train.ramp: down}
    distillation: {train.objective: aligned, train.distillation: 0.5}
  seed: [0, 1]
