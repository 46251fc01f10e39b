# Do layer scores predict a linear probe? RoBERTa-large as it comes, the model of Xie et al. (2022).
# They find the score stable from 5,000 rows, so each task has that many. MRPC has too few, and is in full/selection-scores.
name: selection-scores
datasets:
  sst2:
    task: text-classification
    hub: nyu-mll/glue
    subset: sst2
    hub_splits: &glue {train: train, test: validation}   # GLUE's test rows have no labels
  cola: {task: text-classification, hub: nyu-mll/glue, subset: cola, hub_splits: *glue}
  trec: {task: text-classification, hub: SetFit/TREC-QC, text: text, label: label_coarse_original}
models:
  roberta: {hf: FacebookAI/roberta-large}
run:
  cache: {pooling: mean, max_rows: 5000}
grid:
  dataset: [sst2, cola, trec]
  variant:   # all but the class token read the cache of the first
    all rows: {}
    class token: {cache.pooling: first, cache.max_rows: 1000}
    rows 1000: {selection.rows: 1000}
    rows 200: {selection.rows: 200}
    another 200: {selection.rows: 200, selection.subset: 1}
    minority 10%: {selection.minority: 0.1}
  exclude:
    - {dataset: [sst2, cola], variant: [class token, rows 1000]}
    - {dataset: [cola, trec], variant: [rows 200, another 200, minority 10%]}
analyses:
  selection: {scores: [variability, cca, rank]}
claims:
  - &paper
    claim: Variability predicts the probe
    source: Xie et al. 2022
    published: A correlation beyond -0.85
    figure: {column: variability_tracks_probe}
    where: {variant: all rows}
    each: dataset
    expect: lower
    than: -0.85
    given:
      - &gains
        claim: The probe gains with depth, so that there is something to predict
        figure: {metric: probe, layer: middle}
        compare: {figure.layer: [middle, first]}
        where: {variant: all rows}
        each: dataset
        expect: higher
  - <<: *paper
    claim: The CCA score predicts the probe
    published: A correlation above 0.9
    figure: {column: cca_tracks_probe}
    expect: higher
    than: 0.9
  - <<: *paper
    claim: Variability predicts the probe better than the rank score does
    published: A weaker correlation for rank
    compare: {figure.column: [variability_tracks_probe, rank_tracks_probe]}
    than: 0
  - <<: *paper
    claim: The class token gives a rougher curve of variability than the mean over tokens
    published: Far rougher
    figure: {column: variability_roughness}
    compare: {variant: [class token, rows 1000]}
    where: {dataset: trec}
    expect: higher
    than: 0
    given:
      - {<<: *gains, where: {dataset: trec, variant: all rows}}
  - &few
    <<: *paper
    claim: Variability still predicts the probe with a minority class of 10%
    published: Stable down to 10%
    where: {dataset: sst2, variant: minority 10%}
    given:
      - claim: On all rows, variability predicts the probe
        figure: {column: variability_tracks_probe}
        where: {dataset: sst2, variant: all rows}
        expect: lower
        than: -0.85
  - <<: *few
    claim: With a minority class of 10%, l* stays within one layer
    figure: {column: variability_best_layer}
    compare: {variant: [minority 10%, all rows]}
    where: {dataset: sst2}
    expect: equal
    than: 0
    margin: 1
    given:
      - {<<: *gains, where: {dataset: sst2, variant: all rows}}
  - <<: *few
    claim: On 200 rows, variability no longer predicts the probe
    published: Unreliable at 200 rows
    where: {dataset: sst2, variant: [rows 200, another 200]}
    each: variant
    expect: higher
