# Do layer scores predict a linear probe? BERT-base as it comes, on parts of four data sets.
name: selection-scores
datasets:
  sst2:
    task: text-classification
    hub: nyu-mll/glue
    subset: sst2
    hub_splits: &glue {train: train, test: validation}   # GLUE's test rows have no labels
  cola: {task: text-classification, hub: nyu-mll/glue, subset: cola, hub_splits: *glue}
  mrpc: {task: text-classification, hub: nyu-mll/glue, subset: mrpc, hub_splits: *glue}
  trec: {task: text-classification, hub: SetFit/TREC-QC, text: text, label: label_coarse_original}
models:
  bert: {hf: google-bert/bert-base-uncased}
run:
  cache: {pooling: mean}
grid:
  task:
    sst2: {dataset: sst2, cache.max_rows: 5000}
    cola: {dataset: cola, cache.max_rows: 3000}
    mrpc: {dataset: mrpc, cache.max_rows: 1000}
    trec: {dataset: trec, cache.max_rows: 2000}
  variant:   # all but the class token read the cache of the first
    all rows: {}
    class token: {cache.pooling: first}
    rows 1000: {selection.rows: 1000}
    rows 200: {selection.rows: 200}
    another 200: {selection.rows: 200, selection.subset: 1}
    minority 25%: {selection.minority: 0.25}
    minority 10%: {selection.minority: 0.1}
    minority 5%: {selection.minority: 0.05}
  exclude:
    - {task: [sst2, cola, mrpc], variant: class token}
    - {task: [cola, mrpc, trec], variant: [rows 1000, rows 200, another 200, minority 25%, minority 10%, minority 5%]}
analyses:
  selection: {scores: [variability, cca, rank]}
claims:
  - claim: Variability predicts the probe
    source: &paper Xie et al. 2022
    published: A correlation beyond -0.85, for RoBERTa-large on GLUE
    figure: {column: variability_tracks_probe}
    where: {variant: all rows}
    each: task
    expect: lower
    than: -0.85
  - claim: The CCA score predicts the probe
    source: *paper
    published: A correlation above 0.9, for RoBERTa-large on GLUE
    figure: {column: cca_tracks_probe}
    where: {variant: all rows}
    each: task
    expect: higher
    than: 0.9
  - claim: Variability predicts the probe better than the rank score does
    source: *paper
    published: A weaker correlation for rank
    figure: {column: variability_tracks_probe}
    compare: {figure.column: [variability_tracks_probe, rank_tracks_probe]}
    where: {variant: all rows}
    each: task
    expect: lower
  - claim: The class token gives a rougher curve of variability than the mean over tokens
    source: *paper
    published: Far rougher
    figure: {column: variability_roughness}
    compare: {variant: [class token, all rows]}
    where: {task: trec}
    expect: higher
  - claim: Variability still predicts the probe with a minority class of 10%
    source: *paper
    published: Stable down to 10%
    figure: {column: variability_tracks_probe}
    where: {task: sst2, variant: minority 10%}
    expect: lower
    than: -0.85
  - claim: With a minority class of 10%, l* stays within one layer
    source: *paper
    published: Stable down to 10%
    figure: {column: variability_best_layer}
    compare: {variant: [minority 10%, all rows]}
    where: {task: sst2}
    expect: equal
    margin: 1
  - claim: On 200 rows, variability no longer predicts the probe
    source: *paper
    published: Unreliable at 200 rows
    figure: {column: variability_tracks_probe}
    where: {task: sst2, variant: [rows 200, another 200]}
    each: variant
    expect: higher
    than: -0.85
