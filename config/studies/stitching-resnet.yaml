# The stitching experiments of Bansal, Nakkiran and Barak (2021), with a narrow ResNet-18 on a task that it can learn in
# a minute. full/stitching has further ones, such as the kernel's size.
name: stitching-resnet
datasets:
  fashion: {hub: zalando-datasets/fashion_mnist, split: {validation: 0}, limit: {test: 4000}}
models:
  resnet: {timm: resnet18, pretrained: false, preprocess: {size: 16}, args: {width: 0.25}}   # any narrower, and early cuts are too noisy
run:
  train: {optimizer: sgd, lr: 0.1, weight_decay: 1e-4, clip: null, steps: 500, batch_size: 128, samples: 20000}
  cache: {layers: [2, 4, 6]}
grid:
  variant:
    base: {train.snapshots: [1]}
    early: {train.snapshots: [1], snapshot: 1}
    few: {train.samples: 1000}
    narrow: {model_args.width: 0.0625}
    simclr: {train.objective: simclr, train.steps: 400}
    coarse:
      data.coarse:
        clothes: [T - shirt / top, Trouser, Pullover, Dress, Coat, Shirt]
        others: [Sandal, Sneaker, Bag, Ankle boot]
    noise-50: {train.label_noise: 0.5}
    frozen-ends: {train.frozen_layers: 2, train.frozen_last: 2, train.start_from: {train.samples: 1000}}
  seed: [0, 1, 2, 3]
analyses:
  probe: {max_rows: 2000}
  stitching:
    - &seeds
      name: seeds
      vary: seed
      where: {variant: base}
      bottom_seed: next
      layers: [2, 4, 6, 8]   # the end of each stage
      fit: [least-squares, task]
      max_rows: 4000
      controls: [self, random]
    - &into-base
      <<: *seeds
      name: self-supervision
      vary: variant
      where: {variant: [base, simclr]}
      top: {variant: base}
      fit: task
      controls: []
    - {<<: *into-base, name: coarse-labels, where: {variant: [base, coarse]}}
    - {<<: *into-base, name: label-noise, where: {variant: [base, noise-50]}}
    - {<<: *into-base, name: data-size, where: {variant: [base, few]}, top: {variant: few}, controls: [self]}
    - {<<: *into-base, name: width, where: {variant: [base, narrow]}, top: {variant: narrow}, controls: [self]}
    - {<<: *into-base, name: training-time, where: {variant: [base, early]}, top: {variant: early}, controls: [self]}
    - {<<: *seeds, name: fine-tuning, layers: [4, 6], fit: [task, fine-tune, retrain], controls: [random]}
claims:
  - &connected
    claim: Networks from different seeds are stitching-connected
    source: Bansal et al. 2021
    published: about -1 to +5 points
    figure: {experiment: seeds, fit: task, metric: penalty, over: max}
    expect: lower
    than: 0.05
    given:
      - &learned
        claim: The networks learned the task
        figure: {metric: accuracy, layer: last}
        where: {variant: base}
        expect: higher
        than: 0.8
      - &tells
        claim: An untrained bottom does not stitch in
        figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
        expect: higher
        than: 0.05
  - <<: *connected
    claim: An untrained bottom is not
    published: up to about 34 points
    figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max}
    expect: higher
    given: [*learned]
  - <<: *connected
    claim: A self-supervised bottom stitches into a supervised top
    published: about 0 to 3 points
    figure: {experiment: self-supervision, fit: task, metric: penalty, over: max}
    given: &self-supervised
      - *learned
      - *tells
      - claim: A probe on the self-supervised network comes within five points of the supervised one
        figure: {metric: probe, layer: last}
        compare: {variant: [simclr, base]}
        expect: higher
        than: -0.05
  - &different
    <<: *connected
    claim: CKA calls self-supervised and supervised layers different
    published: about 0.35 to 0.9
    figure: {experiment: self-supervision, fit: task, metric: cka, over: mean}
    than: 0.9
    given: [*learned]
  - <<: *connected
    claim: A bottom trained on coarse labels stitches in up to half depth
    published: at most about 3 points
    figure: {experiment: coarse-labels, fit: task, metric: penalty, over: max, layers: [first, middle]}
    given: &shallow
      - *learned
      - {<<: *tells, figure: {experiment: seeds, fit: task, control: random, metric: penalty, over: max, layers: [first, middle]}}
  - <<: *different
    claim: CKA calls those layers of a coarse-label network different
    published: null
    figure: {experiment: coarse-labels, fit: task, metric: cka, over: mean, layers: [first, middle]}
  - <<: *connected
    claim: A bottom trained with half its labels random stitches in up to half depth
    published: at most about 3 points
    figure: {experiment: label-noise, fit: task, metric: penalty, over: max, layers: [first, middle]}
    given: *shallow
  - <<: *different
    claim: CKA calls those layers of a noisy-label network different
    published: null
    figure: {experiment: label-noise, fit: task, metric: cka, over: mean, layers: [first, middle]}
  - &data
    claim: More data stitches in as a gain
    source: Bansal et al. 2021
    published: about -5 points at half depth and -22 at the top
    figure: {experiment: data-size, fit: task, metric: penalty, over: mean}
    expect: lower
    than: 0
    given:
      - *learned
      - &better
        claim: The bottom is the better network
        figure: {metric: accuracy, layer: last}
        compare: {variant: [base, few]}
        expect: higher
  - &width
    <<: *data
    claim: More width stitches in as a gain
    published: a gain of under 1 point
    figure: {experiment: width, fit: task, metric: penalty, over: mean}
    given: [*learned, {<<: *better, compare: {variant: [base, narrow]}}]
  - &time
    <<: *width
    claim: More training time stitches in as a gain
    figure: {experiment: training-time, fit: task, metric: penalty, over: mean}
    given: [*learned, {<<: *better, compare: {variant: [base, early]}}]
  # Fitting a stitcher is more training, which can pass for a gain.
  - {<<: *data, claim: More data gains more than the self control, source: null, published: null, compare: &self {figure.control: [null, self]}}
  - {<<: *width, claim: More width gains more than the self control, source: null, published: null, compare: *self}
  - {<<: *time, claim: More time gains more than the self control, source: null, published: null, compare: *self}
  - &tuning
    claim: Fine-tuning a top that starts afresh makes an untrained bottom look more alike than stitching does
    source: Bansal et al. 2021
    figure: {experiment: fine-tuning, fit: task, control: random, metric: penalty, over: mean}
    compare: {figure.fit: [retrain, task]}
    expect: lower
    given: [*learned]
  - <<: *tuning
    claim: So does fine-tuning the trained top
    source: after Bansal et al. 2021
    compare: {figure.fit: [fine-tune, task]}
  - claim: First and last layers that were learnt on 1,000 rows and frozen cost less than five points
    source: Bansal et al. 2021
    published: an error of about 11% against 8%, with 5,000 rows
    figure: {metric: accuracy, layer: last}
    compare: {variant: [frozen-ends, base]}
    expect: higher
    than: -0.05
    given:
      - *learned
      - {<<: *better, claim: Learning every layer on those rows costs more than that, than: 0.05}
