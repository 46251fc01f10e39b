# Aligned against standard fine-tuning of two text encoders, on a part of SST-2.
name: aligned-encoders-sst2
datasets:
  sst2:
    task: text-classification
    hub: nyu-mll/glue
    subset: sst2
    hub_splits: {train: train, test: validation}   # GLUE's test rows have no labels
    text: sentence
    label: label
    max_length: 64
    limit: {train: 2400, validation: 128}
models:
  minilm: {hf: sentence-transformers/all-MiniLM-L6-v2}
  distilbert: {hf: distilbert/distilbert-base-uncased}
run:
  train: {epochs: 1, batch_size: 16, lr: 1e-4}
grid:
  encoder:
    minilm: {model: minilm}
    distilbert: {model: distilbert, data.max_length: 24, data.limit: {train: 800, validation: 32, test: 436}}
  train.objective: [standard, aligned]
