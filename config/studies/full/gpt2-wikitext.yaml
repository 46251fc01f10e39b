# Aligned fine-tuning of GPT-2 on WikiText-103 (Jiang, Zhou and Zhu 2025). Their code gives inner layers to the head
# without the final norm, and lamina applies it: `--set run.cache.norm=false` reads the layers as they do.
name: full-gpt2-wikitext
datasets:
  wikitext103: {task: language-modelling, hub: Salesforce/wikitext, subset: wikitext-103-raw-v1, max_length: 256}
models:
  gpt2: {hf: openai-community/gpt2}
run:
  train:
    {steps: 40000, batch_size: 128, accumulate: 16, lr: 2e-5, warmup: 0.1, clip: 1, schedule: linear, validate_every: 2000}
  cache: {precision: float16}
grid:
  train.objective: [standard, aligned, alternating]
  seed: [0, 1, 2]
analyses:
  similarity: {measures: [cosine, cka]}
  lens: {max_rows: 250000, steps: 1000}
  generation: {prompts: 256, prefix: 32, length: 128, top_p: 0.95}
  speculation: {prompts: 32}
resources:
  train: {gpus: 1, threads: 4, memory: 32GB, time: 4d}
  cache: {gpus: 1, threads: 4, memory: 32GB, time: 6h}
  analyse: {threads: 8, memory: 32GB, time: 2h}
claims:
  - &aligned
    claim: Aligned training raises accuracy at half depth
    source: Jiang et al. 2025, from the authors' notebooks
    published: 0.288 against 0.108
    compare: {train.objective: [aligned, standard]}
    figure: {metric: accuracy, layer: middle}
    expect: higher
    given: &trained
      - claim: The standard network learned the task
        where: {train.objective: standard}
        figure: {metric: loss, layer: last}
        expect: lower
        than: 3.5   # a perplexity of 33
  - <<: *aligned
    claim: Aligned training raises the share of tokens that saturate early
    published: 0.728 against 0.316
    figure: {metric: saturated_at, over: sum, layers: [first, last-1]}
  - <<: *aligned
    claim: Aligned training raises the last layer's loss
    published: perplexity 43.42 against 27.86
    figure: {metric: loss, layer: last}
  - <<: *aligned
    claim: Alternating gives some of that back
    published: perplexity 31.22 against 43.42
    compare: {train.objective: [alternating, aligned]}
    figure: {metric: loss, layer: last}
    expect: lower
  - <<: *aligned
    claim: Alternating still raises accuracy at half depth
    published: 0.216 against 0.108
    compare: {train.objective: [alternating, standard]}
  - <<: *aligned
    claim: At half depth, aligned training beats the tuned lens of a standard run
    source: after Jiang et al. 2025 and Belrose et al. 2023
    published:
    compare: {train.objective: [aligned, standard], figure.metric: [accuracy, lens_accuracy]}
  - claim: Cosine tracks CKA
    source: Jiang et al. 2025
    where: {train.objective: standard}
    figure: {column: cosine_tracks_cka_debiased}
    expect: higher
    than: 0.8
    given: *trained
