# Does aligned training keep transfer (Jiang, Zhou and Zhu 2025)? The sources are the ablation grid's DeiT-S runs, which
# are reused. ImageNet-Sketch is Wang et al.'s. The targets and their recipe are lamina's choice.
name: full-transfer
datasets:
  imagenet:
    task: image-classification
    files: {train: ~/data/imagenet/train, test: ~/data/imagenet/val}
  sketch:
    task: image-classification
    files: {test: ~/data/imagenet-sketch}
  cifar10: {task: image-classification, hub: uoft-cs/cifar10}
  cifar100: {task: image-classification, hub: uoft-cs/cifar100, label: fine_label}
models:
  deit-s: {timm: deit_small_patch16_224, pretrained: false, args: {img_size: 224}}
run:
  train: &source
    {epochs: 200, batch_size: 256, lr: 5e-4, warmup: 0.025, weight_decay: 1e-4, schedule: step, drops: [0.5, 0.75],
     augment: [crop, flip, rotate]}
  cache: {precision: float16}
grid:
  target:
    sketch: {dataset: imagenet, test_on: sketch}
    cifar10: &tuned
      dataset: cifar10
      train: {epochs: 20, lr: 1e-4, schedule: cosine, start_from: {dataset: imagenet, train: *source}}
    cifar100: {<<: *tuned, dataset: cifar100}
  method:
    standard: {train.objective: standard}
    aligned: {train.objective: aligned}
    # Only the source's objective differs: both are tuned with the standard one.
    from-standard: {train.start_from.train.objective: standard}
    from-aligned: {train.start_from.train.objective: aligned}
  seed: [0, 1, 2]
  exclude:
    - {target: sketch, method: [from-standard, from-aligned]}
    - {target: [cifar10, cifar100], method: [standard, aligned]}
resources:
  prepare: {threads: 16, memory: 32GB, time: 12h}
  train: {gpus: 1, threads: 8, memory: 32GB, time: 6h}
  cache: {gpus: 1, threads: 8, memory: 32GB, time: 2h}
  analyse: {threads: 8, memory: 32GB, time: 2h}
  overrides:
    - where: {dataset: imagenet}
      train: {gpus: 4, threads: 48, memory: 192GB, time: 7d}
claims:
  - &kept
    claim: On shifted data, aligned training loses less than one point
    source: Jiang et al. 2025
    where: {target: sketch}
    compare: {method: [aligned, standard]}
    figure: {metric: accuracy, layer: last, split: shifted}
    expect: higher
    than: -0.01
    given:
      - &learned
        claim: The standard network learned the task
        where: {target: sketch, method: standard}
        figure: {metric: accuracy, layer: last, split: test}
        expect: higher
        than: 0.65
  - <<: *kept
    claim: On a new task, an aligned source loses less than one point
    where: {target: [cifar10, cifar100]}
    each: target
    compare: {method: [from-aligned, from-standard]}
    figure: {metric: accuracy, layer: last}
    given:
      - {<<: *learned, each: target, where: {target: cifar10, method: from-standard}, than: 0.9}
      - {<<: *learned, each: target, where: {target: cifar100, method: from-standard}, than: 0.7}
