# Xie et al.'s layer scores for RoBERTa-large on GLUE, and how they bear other poolings, few rows and uneven classes.
name: full-selection-scores
datasets:
  cola:
    task: text-classification
    hub: nyu-mll/glue
    subset: cola
    hub_splits: &glue {train: train, test: validation}   # GLUE's test rows have no labels
  mnli:
    task: text-classification
    hub: nyu-mll/glue
    subset: mnli
    hub_splits: {train: train, test: validation_matched}
  mrpc: {task: text-classification, hub: nyu-mll/glue, subset: mrpc, hub_splits: *glue}
  qnli: {task: text-classification, hub: nyu-mll/glue, subset: qnli, hub_splits: *glue}
  qqp: {task: text-classification, hub: nyu-mll/glue, subset: qqp, hub_splits: *glue}
  sst2: {task: text-classification, hub: nyu-mll/glue, subset: sst2, hub_splits: *glue}
models:
  roberta: {hf: FacebookAI/roberta-large}
run:
  data: {max_length: 128}
  cache: {pooling: mean, max_rows: 100000}   # at most 10 GB a cache
grid:
  dataset: [cola, mnli, mrpc, qnli, qqp, sst2]
  variant:   # all but the class token read the cache of the first
    all rows: {}
    class token: {cache.pooling: first}
    rows 20000: {selection.rows: 20000}
    rows 5000: {selection.rows: 5000}
    rows 200: {selection.rows: 200}
    minority 25%: {selection.rows: 20000, selection.minority: 0.25}
    minority 10%: {selection.rows: 20000, selection.minority: 0.1}
    minority 5%: {selection.rows: 20000, selection.minority: 0.05}
  exclude:
    - {dataset: [cola, mrpc], variant: [rows 20000, rows 5000, minority 25%, minority 10%, minority 5%]}
analyses:
  selection: {scores: [variability, cca, rank]}
  probe: {max_rows: 20000}
resources:
  cache: {gpus: 1, threads: 4, memory: 16GB, time: 2h}
  analyse: {threads: 8, memory: 16GB, time: 2h}
claims:
  - claim: Variability predicts the probe
    source: &paper Xie et al. 2022
    published: A correlation beyond -0.85
    figure: {column: variability_tracks_probe}
    where: {variant: all rows}
    each: dataset
    expect: lower
    than: -0.85
    given: &differ
      - &gains
        claim: The probe gains with depth, so that there is something to predict
        figure: {metric: probe, layer: middle}
        compare: {figure.layer: [middle, first]}
        where: {variant: all rows}
        each: dataset
        expect: higher
  - claim: The CCA score predicts the probe
    source: *paper
    published: A correlation above 0.9
    figure: {column: cca_tracks_probe}
    where: {variant: all rows}
    each: dataset
    expect: higher
    than: 0.9
    given: *differ
  - claim: Variability predicts the probe better than the rank score does
    source: *paper
    published: A weaker correlation for rank
    figure: {column: variability_tracks_probe}
    compare: {figure.column: [variability_tracks_probe, rank_tracks_probe]}
    where: {variant: all rows}
    each: dataset
    expect: lower
    given: *differ
  - claim: The class token gives a rougher curve of variability than the mean over tokens
    source: *paper
    published: Far rougher
    figure: {column: variability_roughness}
    compare: {variant: [class token, all rows]}
    each: dataset
    expect: higher
    given: *differ
  - claim: Variability still predicts the probe with a minority class of 10%
    source: *paper
    published: Stable down to 10%
    figure: {column: variability_tracks_probe}
    where: {dataset: sst2, variant: minority 10%}
    expect: lower
    than: -0.85
    given: &predicts
      - claim: On all rows, variability predicts the probe
        figure: {column: variability_tracks_probe}
        where: {dataset: sst2, variant: all rows}
        expect: lower
        than: -0.85
  - claim: With a minority class of 10%, l* stays within one layer
    source: *paper
    published: Stable down to 10%
    figure: &best {column: variability_best_layer}
    compare: {variant: [minority 10%, all rows]}
    where: {dataset: sst2}
    expect: equal
    margin: 1
    given:
      - {<<: *gains, where: {dataset: sst2, variant: all rows}}
  - claim: On 200 rows, variability no longer predicts the probe
    source: *paper
    published: Unreliable at 200 rows
    figure: {column: variability_tracks_probe}
    where: {dataset: sst2, variant: rows 200}
    expect: higher
    than: -0.85
    given: *predicts
  - claim: On 5,000 rows, l* stays within one layer
    source: *paper
    published: Stable from 5,000 rows
    figure: *best
    compare: {variant: [rows 5000, all rows]}
    where: {dataset: [mnli, qnli, qqp, sst2]}
    each: dataset
    expect: equal
    margin: 1
    given: *differ
