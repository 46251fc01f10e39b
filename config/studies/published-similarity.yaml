# Does the cheap cosine of Jiang, Zhou and Zhu (2025) track CKA? Four published networks of 12 layers, as they come.
name: published-similarity
datasets:
  cifar10: {hub: uoft-cs/cifar10, hub_splits: {test: test}, limit: {test: 400}}
  sst2: {task: text-classification, hub: nyu-mll/glue, subset: sst2, hub_splits: {test: validation}}
  wikitext2:
    task: language-modelling
    hub: Salesforce/wikitext
    subset: wikitext-2-raw-v1
    hub_splits: {test: test}
    max_length: 64
    limit: {test: 60}
models:
  deit-s: {timm: deit_small_patch16_224.fb_in1k, head: new}
  dinov2-small: {hf: facebook/dinov2-small}
  bert-base: {hf: google-bert/bert-base-uncased}
  gpt2: {hf: openai-community/gpt2}
grid:
  network:
    DeiT-S: {model: deit-s, dataset: cifar10}
    DINOv2-small: {model: dinov2-small, dataset: cifar10}
    BERT-base: {model: bert-base, dataset: sst2}
    GPT-2: {model: gpt2, dataset: wikitext2, cache.skip_first: 1}   # a window's first position has a huge norm
claims:
  - claim: Cosine tracks CKA
    source: Jiang et al. 2025
    figure: {column: cosine_tracks_cka_debiased}
    each: network
    expect: higher
    than: 0.8   # lamina's bound, where the paper speaks in words
    given:
      - claim: The first layer differs from the last, so that there is something to track
        figure: {metric: cka_debiased_to_last, layer: first}
        each: network
        expect: lower
        than: 0.8
