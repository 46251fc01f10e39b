# Where a small encoder holds parts of speech as it comes, and after standard and aligned training on them.
# The sentences: git clone https://github.com/UniversalDependencies/UD_English-EWT ~/data/ud-ewt
name: tagging
datasets:
  ewt:
    task: token-classification
    files:
      train: ~/data/ud-ewt/en_ewt-ud-dev.conllu   # its 2,001 sentences are enough
      test: ~/data/ud-ewt/en_ewt-ud-test.conllu
    label: upos
models:
  minilm: {hf: sentence-transformers/all-MiniLM-L6-v2}
run:
  train: {steps: 120, batch_size: 8, lr: 4e-4}
  cache: {max_rows: 6000}   # words
grid:
  method:
    as-it-comes: {train: null}
    standard: {train.objective: standard}
    aligned: {train.objective: aligned}
  seed: [0, 1, 2]
baseline: {method: standard}
claims:
  - claim: Aligned training raises accuracy at half depth
    figure: {metric: accuracy, layer: middle}
    compare: {method: [aligned, standard]}
    expect: higher
  - claim: It costs the last layer less than two points
    figure: {metric: accuracy, layer: last}
    compare: {method: [aligned, standard]}
    expect: higher
    than: -0.02
