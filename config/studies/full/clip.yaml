# CLIP as it comes, within each tower and across the two (Jiang, Zhou and Zhu 2025). The checkpoint and the data sets
# are lamina's choice. COCO 2017 comes from cocodataset.org.
name: full-clip
datasets:
  coco:
    task: image-text
    files: {test: [~/data/coco/annotations/captions_val2017.json, ~/data/coco/val2017]}
  cifar10: {task: image-classification, hub: uoft-cs/cifar10, hub_splits: {test: test}}
models:
  clip: {hf: openai/clip-vit-base-patch32}
grid:
  view:
    image-tower: {dataset: coco, model_args.tower: image}
    text-tower: {dataset: coco, model_args.tower: text}
    zero-shot: {dataset: cifar10}
analyses:
  similarity: {measures: [cosine, cka]}
resources:
  cache: {gpus: 1, threads: 8, memory: 32GB, time: 1h}
claims:
  - &rises
    claim: Similarity to the last layer rises with depth
    source: after Jiang et al. 2025
    each: view
    figure: {metric: cosine_to_last, over: trend, layers: [first, last-1]}
    expect: higher
    than: 0.8
    given:
      - &works
        claim: The model does the task
        each: view
        where: {view: [image-tower, text-tower]}
        figure: {metric: retrieval, layer: last}
        expect: higher
        than: 0.2
      - {<<: *works, where: {view: zero-shot}, figure: {metric: accuracy, layer: last}, than: 0.8}
  - <<: *rises
    claim: Cosine tracks CKA
    figure: {column: cosine_tracks_cka_debiased}
