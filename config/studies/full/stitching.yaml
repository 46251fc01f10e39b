# The experiments of Bansal, Nakkiran and Barak (arXiv 2106.07682) with their recipe, for a cluster.
# ImageNet comes from image-net.org, in class folders. This differs from the paper in these ways:
# - CIFAR-10 stands in for CIFAR-5m, so disjoint sets have 25,000 images, and "more data" ends there too.
# - The rates, batch size, the stitchers' epochs, and the SimCLR and ViT recipes are our choices.
# - Which first and last blocks are frozen, and the bounds under `given`, are our choices too.
# - Training time compares epochs 40 and 80 of one training with its end.
# - Of the self-supervised models it has DINO's ResNet-50, in a conversion that is not the authors' own, and adds DINOv2.
name: full-stitching
datasets:
  cifar10: {hub: uoft-cs/cifar10, split: {validation: 0}}
  imagenet:   # Cut as in the ablation grid, so that it is prepared once.
    files: {train: ~/data/imagenet/train, test: ~/data/imagenet/val}
    split: {validation: default}
models:
  resnet18: {timm: resnet18, pretrained: false}
  resnet164: {family: resnet164}
  myrtle: {family: myrtle}
  vit: {timm: vit_tiny_patch16_224, pretrained: false, args: {patch_size: 4}}
  dino-resnet50: {hf: Ramos-Ramos/dino-resnet-50}
  resnet50: {hf: microsoft/resnet-50}
  dinov2-small: {hf: facebook/dinov2-small}
  vit-base: {hf: google/vit-base-patch16-224}
run:
  dataset: cifar10
  model: resnet18
  train:
    optimizer: sgd
    steps: 64000
    batch_size: 128
    lr: 0.05
    weight_decay: 1e-4
    schedule: step
    warmup: 0
    clip: null
    augment: [crop, flip]
grid:
  variant:
    base: &snapshots {train.snapshots: [40, 80]}
    epoch-40: {<<: *snapshots, snapshot: 40}
    epoch-80: {<<: *snapshots, snapshot: 80}
    narrow: {model_args.width: 0.25}
    wide: {model_args.width: 2}
    5k: {train.samples: 5000}
    10k: {train.samples: 10000}
    25k: {train.samples: 25000}
    other-25k: {train.samples: 25000, train.subset: 1}
    coarse:
      data.coarse: {animal: [bird, cat, deer, dog, frog, horse], object: [airplane, automobile, ship, truck]}
    noise-10: {train.label_noise: 0.1}
    noise-50: {train.label_noise: 0.5}
    noise-100: {train.label_noise: 1.0}
    simclr: {train.objective: simclr, train.batch_size: 512, train.lr: 0.5, train.schedule: cosine, train.warmup: 0.01}
    frozen-2: &frozen {train.frozen_layers: 2, train.start_from: {train.samples: 5000}}
    frozen-4: {<<: *frozen, train.frozen_layers: 4}
    frozen-6: {<<: *frozen, train.frozen_layers: 6}
    frozen-ends: {<<: *frozen, train.frozen_last: 2}
    resnet164: {model: resnet164}
    myrtle: {model: myrtle}
    vit: {model: vit, train.optimizer: adamw, train.lr: 1e-3, train.weight_decay: 0.05, train.schedule: cosine, train.warmup: 0.05}
    dino-resnet50: &published {dataset: imagenet, model: dino-resnet50, train: null}
    resnet50: {<<: *published, model: resnet50}
    dinov2-small: {<<: *published, model: dinov2-small}
    vit-base: {<<: *published, model: vit-base}
  seed: [0, 1, 2]
analyses:
  stitching:
    - &shared
      name: seeds
      vary: seed
      where: {variant: [base, myrtle, vit]}
      bottom_seed: next
      fit: [least-squares, task]
      max_rows: null
      epochs: 10
      batch_size: 128
    - {<<: *shared, name: deep-seeds, where: {variant: resnet164}, layers: [1, 6, 12, 18, 24, 30, 36, 42, 48, 54]}
    - &into-base
      <<: *shared
      name: self-supervision
      vary: variant
      where: {variant: [base, simclr]}
      top: {variant: base}
    - {<<: *into-base, name: coarse-labels, where: {variant: [base, coarse]}}
    - {<<: *into-base, name: label-noise, where: {variant: [base, noise-10, noise-50, noise-100]}}
    - {<<: *into-base, name: width, where: {variant: [narrow, base, wide]}, both_directions: true}
    - {<<: *into-base, name: training-time, where: {variant: [epoch-40, epoch-80, base]}, top: {variant: epoch-80}, both_directions: true}
    - {<<: *into-base, name: disjoint-data, where: {variant: [25k, other-25k]}, top: {variant: 25k}}
    - {<<: *into-base, name: data-size, where: {variant: [5k, 10k, 25k]}, top: {variant: 10k}}
    - {<<: *shared, name: kernel-size, where: {variant: base}, fit: task, kernel: [1, 3, 5, 7, 9], controls: []}
    - {<<: *shared, name: fine-tuning, where: {variant: base}, fit: [task, fine-tune]}
    - {<<: *shared, name: retraining, where: {variant: base}, fit: [task, retrain], epochs: 40}
    - {<<: *shared, name: all-layers, where: {variant: base}, top: {seed: 0}, cuts: all, controls: [self]}
    - &pretrained
      name: dino
      bottom: {variant: dino-resnet50}
      top: {variant: resnet50}
      fit: [least-squares, task]
      max_rows: 200000
      batch_size: 128
    - {<<: *pretrained, name: dinov2, bottom: {variant: dinov2-small}, top: {variant: vit-base}}
claims:
  - &connected
    claim: Networks from different seeds are stitching-connected
    source: Bansal et al. 2021
    published: about -1 to +5 points
    each: variant
    figure: {experiment: seeds, fit: task, metric: penalty, over: max}
    expect: lower
    than: 0.05
    given:
      - &learned
        claim: The networks learned the task
        each: variant
        where: {variant: [base, myrtle, vit]}
        figure: {metric: accuracy, layer: last}
        expect: higher
        than: 0.75
      - each: variant
        <<: &tells
          claim: An untrained bottom does not stitch in
          figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
          expect: higher
          than: 0.05
  - &stitches
    <<: *connected
    claim: So are networks trained on disjoint data
    each: []
    figure: {experiment: disjoint-data, fit: task, metric: penalty, over: max}
    given:
      - {<<: *learned, where: {variant: [25k, other-25k]}}
      - {<<: *tells, figure: {experiment: disjoint-data, fit: task, control: random, metric: penalty, over: max}}
  - <<: *stitches
    claim: A self-supervised bottom stitches into a supervised top
    published: about 0 to 3 points
    figure: {experiment: self-supervision, fit: task, metric: penalty, over: max}
    given:
      - {<<: *learned, where: {variant: [base, simclr]}}
      - {<<: *tells, figure: {experiment: self-supervision, fit: task, control: random, metric: penalty, over: max}}
  - <<: *stitches
    # Two published models give one fit and no interval, so this shows its effect and stays inconclusive.
    claim: DINO stitches into a supervised ResNet-50
    published: about 0 to 3 points
    figure: {experiment: dino, fit: task, metric: penalty, over: max}
    given: &imagenet
      - {<<: *learned, where: {variant: resnet50}, than: 0.7}
  - <<: *stitches
    claim: CKA calls the layers of those two different
    published: about 0.35 to 0.9
    figure: {experiment: dino, fit: least-squares, metric: cka_debiased, over: mean}
    than: 0.9
    given: *imagenet
  - <<: *stitches
    claim: A bottom trained on coarse labels stitches in up to half depth
    published: at most about 3 points
    figure: {experiment: coarse-labels, fit: task, metric: penalty, over: max, layers: [first, middle]}
    given:
      - {<<: *learned, where: {variant: [base, coarse]}}
      - {<<: *tells, figure: {experiment: coarse-labels, fit: task, control: random, metric: penalty, over: max, layers: [first, middle]}}
  - <<: *stitches
    claim: A bottom trained with some random labels stitches in up to half depth
    published: at most about 3 points
    where: {bottom.variant: [noise-10, noise-50]}
    each: bottom.variant
    figure: {experiment: label-noise, fit: task, metric: penalty, over: max, layers: [first, middle]}
    given:
      - {<<: *learned, where: {variant: base}}
      - {<<: *tells, where: {variant: base}, figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max, layers: [first, middle]}}
  - &gain
    claim: More data stitches in as a gain
    source: Bansal et al. 2021
    published: about -5 points at half depth and -22 at the top
    where: {bottom.variant: 25k}
    figure: {experiment: data-size, fit: task, metric: penalty, over: mean}
    expect: lower
    than: 0
    given:
      - {<<: *learned, where: {variant: 10k}, than: 0.6}
      - claim: More data gives the better network
        figure: {metric: accuracy, layer: last}
        compare: {variant: [25k, 10k]}
        expect: higher
  - <<: *gain
    claim: More width stitches in as a gain
    published: a gain of under 1 point
    where: {bottom.variant: wide}
    figure: {experiment: width, fit: task, metric: penalty, over: mean}
    given:
      - {<<: *learned, where: {variant: [base, wide]}}
  - <<: *gain
    claim: More training time stitches in as a gain
    published: a gain of under 1 point
    where: {bottom.variant: base}
    figure: {experiment: training-time, fit: task, metric: penalty, over: mean}
    given:
      - {<<: *learned, where: {variant: [epoch-80, base]}}
  - &tuning
    claim: Fine-tuning a top that starts afresh makes an untrained bottom look more alike than stitching does
    source: Bansal et al. 2021
    figure: {experiment: retraining, fit: task, control: random, metric: penalty, over: mean}
    compare: {figure.fit: [retrain, task]}
    expect: lower
    given:
      - {<<: *learned, where: {variant: base}}
  - <<: *tuning
    claim: So does fine-tuning the trained top
    source: after Bansal et al. 2021
    figure: {experiment: fine-tuning, fit: task, control: random, metric: penalty, over: mean}
    compare: {figure.fit: [fine-tune, task]}
  - claim: First and last layers that were learnt on 5,000 rows and frozen cost less than five points
    source: Bansal et al. 2021
    published: an error of about 11% against 8%
    figure: {metric: accuracy, layer: last}
    compare: {variant: [frozen-ends, base]}
    expect: higher
    than: -0.05
    given:
      - {<<: *learned, where: {variant: base}}
      - claim: Learning every layer on 5,000 rows costs more than that
        figure: {metric: accuracy, layer: last}
        compare: {variant: [5k, base]}
        expect: lower
        than: -0.05
resources:
  prepare: {threads: 16, memory: 32GB, time: 12h}
  train: {gpus: 1, threads: 4, memory: 16GB, time: 12h}
  cache: {gpus: 1, threads: 8, memory: 16GB, time: 2h}
  stitch: {gpus: 1, threads: 8, memory: 32GB, time: 12h}
