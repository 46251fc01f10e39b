# Which layer gives the best sentence embedding, in a model that was tuned for it and in two that were not.
name: similarity
datasets:
  stsb:
    task: text-similarity
    hub: nyu-mll/glue
    subset: stsb
    hub_splits: {test: validation}   # GLUE's test rows have no labels
models:
  minilm: {hf: sentence-transformers/all-MiniLM-L6-v2}
  distilbert: {hf: distilbert/distilbert-base-uncased}
  distilgpt2: {hf: distilbert/distilgpt2}
grid:
  model: [minilm, distilbert, distilgpt2]
claims:
  - claim: The last layer gives a better embedding than the one before it
    figure: {metric: spearman, layer: last}
    compare: {figure.layer: [last, last-1]}
    each: model
    expect: higher
