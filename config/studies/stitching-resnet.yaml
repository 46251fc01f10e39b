# Bansal, Nakkiran and Barak's stitching experiments at CPU size, with a narrow ResNet-18.
name: stitching-resnet
datasets:
  cifar10: {hub: uoft-cs/cifar10, split: {validation: 0}, limit: {train: 20000, test: 2000}}
models:
  resnet: {timm: resnet18, pretrained: false, preprocess: {size: 16}, args: {width: 0.125}}
run:
  train: {optimizer: sgd, lr: 0.1, weight_decay: 1e-4, clip: null, steps: 600, samples: 10000, augment: [crop, flip]}
grid:
  variant:
    base: {train.snapshots: [1]}
    early: {train.snapshots: [1], snapshot: 1}
    few: {train.samples: 1000}
    narrow: {model_args.width: 0.0625}
    simclr: {train.objective: simclr}
    coarse:
      data.coarse: {animal: [bird, cat, deer, dog, frog, horse], object: [airplane, automobile, ship, truck]}
    noise-50: {train.label_noise: 0.5}
    noise-100: {train.label_noise: 1.0}
    disjoint: {train.subset: 1}
    frozen-3: {train.frozen_layers: 3, train.start_from: {train.samples: 1000}}
    frozen-6: {train.frozen_layers: 6, train.start_from: {train.samples: 1000}}
  seed: [0, 1, 2]
  exclude:
    - {variant: [noise-100, disjoint, frozen-3, frozen-6], seed: [0, 2]}
analyses:
  probe: {max_rows: 500}
  stitching:
    - &seeds
      name: seeds
      vary: seed
      where: {variant: base}
      bottom_seed: next
      fit: [least-squares, task]
      max_rows: 1000
      controls: [self, random]
    - &into-base
      <<: *seeds
      name: disjoint-data
      layers: &stages [2, 4, 6, 8]    # the end of each stage, at half the cost
      vary: variant
      where: {variant: [base, disjoint]}
      top: {variant: base}
    - {<<: *into-base, name: self-supervision, where: {variant: [base, simclr]}}
    - {<<: *into-base, name: coarse-labels, where: {variant: [base, coarse]}}
    - {<<: *into-base, name: label-noise, where: {variant: [base, noise-50, noise-100]}}
    - {<<: *into-base, name: data-size, where: {variant: [base, few]}, top: {}, controls: [self]}
    - {<<: *into-base, name: width, where: {variant: [base, narrow]}, top: {}, controls: [self]}
    - {<<: *into-base, name: training-time, where: {variant: [base, early]}, top: {}, controls: [self]}
    - {<<: *seeds, name: kernel-size, top: {seed: 0}, layers: *stages, fit: task, kernel: [1, 3, 9], controls: []}
    - {<<: *seeds, name: fine-tuning, top: {seed: 0}, layers: *stages, fit: [task, fine-tune]}
    - {<<: *seeds, name: all-layers, top: {seed: 0}, cuts: all, layers: [2, 5, 8], controls: []}
claims:
  - &connected
    claim: Networks from different seeds are stitching-connected
    source: Bansal et al. 2021
    published: about -1 to +5 points
    figure: {experiment: seeds, fit: task, metric: penalty, over: max}
    expect: lower
    than: 0.05
  - <<: *connected
    claim: An untrained bottom is not
    published: up to about 34 points
    figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
    expect: higher
  - <<: *connected
    claim: A self-supervised bottom stitches into a supervised top
    published: about 0 to 3 points
    figure: {experiment: self-supervision, fit: task, metric: penalty, over: max}
  - &different
    <<: *connected
    claim: CKA calls self-supervised and supervised layers different
    published: about 0.35 to 0.9
    figure: {experiment: self-supervision, fit: task, metric: cka, over: mean}
    than: 0.9
  - <<: *connected
    claim: A bottom trained on coarse labels stitches in up to half depth
    published: at most about 3 points
    figure: {experiment: coarse-labels, fit: task, metric: penalty, over: max, layers: [first, middle]}
  - <<: *different
    claim: CKA calls those layers of a coarse-label network different
    published: null
    figure: {experiment: coarse-labels, fit: task, metric: cka, over: mean, layers: [first, middle]}
  - <<: *connected
    claim: A bottom trained with half its labels random stitches in up to half depth
    published: at most about 3 points
    where: {bottom.variant: noise-50}
    figure: {experiment: label-noise, fit: task, metric: penalty, over: max, layers: [first, middle]}
  - <<: *different
    claim: CKA calls those layers of a noisy-label network different
    published: null
    where: {bottom.variant: noise-50}
    figure: {experiment: label-noise, fit: task, metric: cka, over: mean, layers: [first, middle]}
  - &data
    claim: More data stitches in as a gain
    source: Bansal et al. 2021
    published: about -5 points at half depth and -22 at the top
    where: {bottom.variant: base}
    figure: {experiment: data-size, fit: task, metric: penalty, over: mean}
    expect: lower
    than: 0
  - &width
    <<: *data
    claim: More width stitches in as a gain
    published: a gain of under 1 point
    figure: {experiment: width, fit: task, metric: penalty, over: mean}
  - &time
    <<: *width
    claim: More training time stitches in as a gain
    figure: {experiment: training-time, fit: task, metric: penalty, over: mean}
  # Fitting a stitcher is more training, which can pass for a gain.
  - {<<: *data, claim: More data gains more than the self control, source: null, published: null, compare: &self {figure.control: [null, self]}}
  - {<<: *width, claim: More width gains more than the self control, source: null, published: null, compare: *self}
  - {<<: *time, claim: More time gains more than the self control, source: null, published: null, compare: *self}
