# A lamina study. It runs as it is: `lamina run THIS_FILE`. Edit it and run again, and only what changed is redone.
# Paths are relative to this file. Results go to results/NAME, where NAME is this file's name unless you set one:
# name: my-study

datasets:
  digits: {builtin: digits}        # 1,797 small images; needs no download
  # mine:
  #   task: image-classification
  #   files: {train: data/train-*.parquet, test: data/test-*.parquet}
  #   split: {validation: 0.1}     # cut from train; a single file can also give `test: 0.2`
  #   limit: {train: 5000}         # only the first rows, for a quick try

models:
  small-vit:
    timm: vit_tiny_patch16_224     # the class count, image size and channels come from the data
    pretrained: false
    args: {patch_size: 4, embed_dim: 48, depth: 6, num_heads: 4, mlp_ratio: 2}

run:                               # what every run starts from
  dataset: digits
  model: small-vit
  train: {epochs: 25, batch_size: 64, lr: 2e-3, weight_decay: 0.05}

grid:                              # any dotted path under `run` is an axis
  train.objective: [standard, aligned]
  seed: [0, 1]
  # train.lr: [1e-3, 2e-3]
  # size:                          # a named axis: each label sets several things
  #   narrow: {model_args.embed_dim: 32, model_args.num_heads: 2}
  #   wide: {model_args.embed_dim: 96, model_args.num_heads: 6}

analyses:                          # accuracy, loss, saturation and similarity to the last layer need no entry
  similarity: {measures: [cosine, cka]}
  # stitching:
  #   - {name: seeds, vary: seed, top: {seed: 0}, controls: [self, random]}

# claims:                          # the report gives each an effect, an interval over seeds and a verdict
#   - claim: Aligned training raises accuracy at half depth
#     figure: {metric: accuracy, layer: middle}
#     compare: {train.objective: [aligned, standard]}
#     expect: higher

# resources:                       # changing these reruns nothing
#   train: {threads: 4, memory: 8GB, time: 2h}
