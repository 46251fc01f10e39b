# As last-layer-cifar10, for a small GPT-2 that is trained from scratch.
name: last-layer-language
plugins:
  small-vocabulary: small_vocabulary.py:build
datasets:
  wikitext2:
    task: language-modelling
    hub: Salesforce/wikitext
    subset: wikitext-2-raw-v1
    hub_splits: {train: validation, test: test}   # a tenth of the training text's size, which suits a CPU
    max_length: 64
    limit: {validation: 64, test: 512}
models:
  gpt2-6x64:
    hf: openai-community/gpt2
    family: small-vocabulary
    pretrained: false
    args: {vocab_size: 1024, n_positions: 64, n_embd: 64, n_layer: 6, n_head: 4, attn_pdrop: 0.0, embd_pdrop: 0.0, resid_pdrop: 0.0}
run:
  train: {epochs: 1, batch_size: 8, lr: 3e-3, estimator: sampled}
  cache: {layers: [3]}
grid:
  method:
    standard: {train.objective: standard}
    aligned: {train.objective: aligned}
    share: {train.objective: aligned, train.last_share: 0.5}
    ramp-up: {train.objective: aligned, train.ramp: up}
    ramp-down: {train.objective: aligned, train.ramp: down}
    distillation: {train.objective: aligned, train.distillation: 0.5}
  seed: [0, 1]
