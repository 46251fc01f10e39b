# The control of Jiang, Zhou and Zhu (2025): MLPs with and without skip connections. The sizes, the data sets and the
# recipe are lamina's choice.
name: full-mlp
datasets:
  mnist: {task: image-classification, hub: ylecun/mnist}
  cifar10: {task: image-classification, hub: uoft-cs/cifar10}
models:
  mlp: {family: mlp, args: {depth: 12, width: 1024}}
run:
  train: {epochs: 100, batch_size: 256, lr: 5e-4, weight_decay: 1e-4, warmup: 0.025, schedule: step}
grid:
  dataset: [mnist, cifar10]
  model_args.skip: [true, false]
  train.objective: [standard, aligned]
  seed: [0, 1, 2]
analyses:
  similarity: {measures: [cosine, cka]}
  profile: {measures: [line_distance, update_size]}
resources:
  train: {gpus: 1, threads: 4, memory: 16GB, time: 2h}
  cache: {gpus: 1, threads: 4, memory: 16GB, time: 30m}
claims:
  - &skips
    claim: Skip connections raise similarity to the last layer
    source: after Jiang et al. 2025
    each: dataset
    where: {train.objective: standard}
    compare: {model_args.skip: [true, false]}
    figure: {metric: cosine_to_last, over: mean, layers: [first, last-1]}
    expect: higher
    given: &trained
      - &learned
        claim: The standard networks learned the task
        figure: {metric: accuracy, layer: last}
        each: [dataset, model_args.skip]
        expect: higher
        where: {dataset: mnist, train.objective: standard}
        than: 0.95
      - {<<: *learned, where: {dataset: cifar10, train.objective: standard}, than: 0.4}
  - <<: *skips
    claim: Skip connections let the last classifier read inner layers
    figure: {metric: accuracy, over: mean, layers: [first, last-1]}
  - claim: Aligned training raises shallow accuracy
    source: after Jiang et al. 2025
    each: [dataset, model_args.skip]
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, over: mean, layers: [first, middle]}
    expect: higher
    given: *trained
