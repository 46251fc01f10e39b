# Saturation in Llama 3 as it comes (Jiang, Zhou and Zhu 2025). The model is gated: accept its licence on the Hub, and
# run `hf auth login`. It runs in float32, which takes 32 GB of the GPU. The text and the bounds are lamina's choice.
name: full-llama
datasets:
  wikitext103:
    task: language-modelling
    hub: Salesforce/wikitext
    subset: wikitext-103-raw-v1
    hub_splits: {test: test}
    max_length: 256
    limit: {test: 256}
models:
  llama3-8b: {hf: meta-llama/Meta-Llama-3-8B}
run:
  cache: {skip_first: 1}   # a window's first position has a huge norm
analyses:
  profile: {measures: [block_influence, line_distance, update_size]}
resources:
  cache: {gpus: 1, threads: 8, memory: 96GB, time: 4h}
  analyse: {threads: 16, memory: 96GB, time: 8h}
claims:
  - &rises
    claim: Similarity to the last layer rises with depth
    source: after Jiang et al. 2025
    figure: {metric: cosine_to_last, over: trend, layers: [first, last-1]}
    expect: higher
    than: 0.8
    given:
      - {claim: The model predicts this text, figure: {metric: accuracy, layer: last}, expect: higher, than: 0.35}
  - <<: *rises
    claim: Cosine tracks CKA
    figure: {column: cosine_tracks_cka_debiased}
  - <<: *rises
    claim: Over a quarter of the tokens saturate before the last layer
    figure: {metric: saturated_at, over: sum, layers: [first, last-1]}
    than: 0.25
