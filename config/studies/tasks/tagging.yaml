# Where a small encoder holds named entities as it comes, and after standard and aligned training on them.
# The sentences: git clone https://github.com/leondz/emerging_entities_17 ~/data/wnut17
name: tagging
datasets:
  wnut17:
    task: token-classification
    files:
      train: ~/data/wnut17/wnut17train.conll
      test: ~/data/wnut17/emerging.dev.conll
models:
  minilm: {hf: sentence-transformers/all-MiniLM-L6-v2}
run:
  train: {epochs: 3, batch_size: 16, lr: 2e-4}
grid:
  method:
    as-it-comes: {train: null}
    standard: {train.objective: standard}
    aligned: {train.objective: aligned}
  seed: [0, 1, 2]
baseline: {method: standard}
analyses:
  probe: {max_rows: 20000}   # words, of which few belong to an entity
claims:
  - claim: Aligned training raises F1 at half depth
    figure: {metric: f1, layer: middle}
    compare: {method: [aligned, standard]}
    expect: higher
  - claim: It costs the last layer less than two points
    figure: {metric: f1, layer: last}
    compare: {method: [aligned, standard]}
    expect: higher
    than: -0.02
