# The ablation grid of Jiang, Zhou and Zhu (2025): 243 trainings. ImageNet comes from image-net.org, in class folders.
name: full-ablation
datasets:
  cifar10: {task: image-classification, hub: uoft-cs/cifar10}
  cifar100: {task: image-classification, hub: uoft-cs/cifar100, label: fine_label}
  imagenet:
    task: image-classification
    files: {train: ~/data/imagenet/train, test: ~/data/imagenet/val}
models:
  deit-ti: {timm: deit_tiny_patch16_224, pretrained: false}
  deit-s: {timm: deit_small_patch16_224, pretrained: false}
  deit-b: {timm: deit_base_patch16_224, pretrained: false}
run:
  train:   # The rate and the warm-up are lamina's choice: the paper prints 0.1, which is implausible for AdamW.
    {epochs: 200, batch_size: 256, lr: 5e-4, warmup: 0.025, weight_decay: 1e-4, schedule: step, drops: [0.5, 0.75],
     augment: [crop, flip, rotate]}
  cache: {precision: float16}
grid:
  data:
    cifar10: {dataset: cifar10, model_args.patch_size: 4}
    cifar100: {dataset: cifar100, model_args.patch_size: 4}
    imagenet: {dataset: imagenet, model_args.img_size: 224}
  model: [deit-ti, deit-s, deit-b]
  train.objective: [standard, aligned, alternating, cosine, per-layer]
  train.weighting: [linear, uniform]
  seed: [0, 1, 2]
analyses:
  similarity: {measures: [cosine, cka]}
  profile: {measures: [line_distance, update_size]}
  selection: {scores: [nc1, nc2, nc3, nc4], max_rows: 50000, probe: false}
  exits: {rules: [confidence], risk_bounds: [0.01, 0.05], equal_cost: confidence}
resources:
  prepare: {threads: 16, memory: 32GB, time: 12h}
  train: {gpus: 1, threads: 8, memory: 32GB, time: 24h}
  cache: {gpus: 1, threads: 8, memory: 32GB, time: 2h}
  analyse: {threads: 8, memory: 32GB, time: 2h}
  overrides:
    - where: {data: imagenet}
      train: {gpus: 4, threads: 48, memory: 192GB, time: 7d}
claims:   # The bounds and margins are lamina's, where the paper speaks in words.
  - &paper
    claim: Similarity to the last layer rises with every layer
    source: Jiang et al. 2025
    each: [data, model]
    where: {train.objective: standard}
    figure: {metric: cosine_to_last, over: smallest-rise, layers: [first, last-1]}
    expect: higher
    than: 0
    given:
      - &learned
        claim: The standard networks learned the task
        figure: {metric: accuracy, layer: last}
        each: [data, model]
        expect: higher
        where: {data: cifar10, train.objective: standard}
        than: 0.75
      - {<<: *learned, where: {data: cifar100, train.objective: standard}, than: 0.45}
      - {<<: *learned, where: {data: imagenet, train.objective: standard}, than: 0.55}
  - <<: *paper
    claim: Cosine tracks CKA   # Each DeiT has 12 layers.
    figure: {column: cosine_tracks_cka_debiased}
    than: 0.8
  - <<: *paper
    claim: Under aligned training, accuracy rises with every layer
    where: {train.objective: aligned, train.weighting: linear}
    figure: {metric: accuracy, over: smallest-rise}
  - &aligned
    <<: *paper
    claim: Aligned training raises shallow accuracy
    where: {train.weighting: linear}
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
    where: {train.objective: aligned}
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
    figure: {metric: exit_accuracy, layer: 9}   # 1.33×, the nearest to those
    expect: equal
    margin: 0.01
  - <<: *one
    claim: One classifier matches one for each layer in mean accuracy
    source: after Jiang et al. 2025
    published:
    figure: {metric: accuracy, over: mean}
  - <<: *aligned
    claim: The cosine regulariser helps shallow layers less than aligned training does
    compare: {train.objective: [cosine, aligned]}
    expect: lower
