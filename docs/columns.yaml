# What the columns of the tables and the stored files hold. make_reference.py puts this into reference.md.
runs:
  about: One row for each run. It also has a column for each axis, which is null where the axis has no effect on the run.
  columns:
    run, dataset, model, seed: The run's id, which the other tables use, and what it was made from.
    state, reason, skipped: "`done`, `diverged`, `skipped` or `failed`, and why. `skipped` repeats the reason of a skipped run."
    learned: >-
      Whether the last layer beats chance on the reported rows, by a one-sided test at 5%. Chance is always answering the
      commonest class or token, or a correlation of 0. A smaller gain in accuracy counts if the network clearly tells the
      rarer classes from the commonest (Fisher's exact test at 0.1%). A run whose loss is worse than a blind guess's must
      also cover a fifth of the way from chance to perfect. Detection needs an AP50 above 0.01. Null without a trained head.
    effective_depth, effective_depth_relative: See [`analyses.depth`](#analysesdepth).
    train_seconds, step_seconds: The time of all optimiser steps and the mean time of one, by the clock and without validation.
    train_precision: >-
      What the training used, such as `float32 then bfloat16` if it was resumed on another kind of device. It is
      `unrecorded` for a training that an earlier release made with `auto` on a GPU.
    kept_step: "The step whose weights `keep: best` kept."
    parameters, trainable_parameters: Without dropped blocks, and with adapters and each layer's own classifier.
    peak_memory_mb: The most that training held, of a GPU's tensors or, on the CPU, in the whole process.
    tuning: "`full`, `layers` or `adapters`."
    layer_bottom, layer_top, layer_head, layers_tuned, best_layer: What `train.layers` came to, and the layer that it calls `best`.
    cosine_tracks_cka, cosine_tracks_cka_debiased, cosine_tracks_accuracy: >-
      From four layers on, Spearman's correlation between `cosine_to_last` and that curve. The last layer is left out.
    SCORE_best_layer: "The layer that a layer score prefers, if every layer is cached. It is given only for `split: train`."
    SCORE_tracks_probe: Pearson's correlation with the probe over layers. It is negative for a good score whose lowest is best.
    SCORE_roughness: ζ, the sum of the z-scored curve's squared second differences. It needs three consecutive layers.
    scored_rows: How many rows the layer scores read.
layers:
  about: One row for each run, split, layer and metric.
  columns:
    run, split, layer: Where the value was measured.
    metric, value: >-
      The task's metrics, `saturated_at`, `cosine_to_last`, `cka_to_last` and `cka_debiased_to_last`; and, where asked for,
      `probe`, the layer scores, the measures of `profile`, `exit_accuracy`, and `accuracy_if_skipped`, `loss_if_skipped` and the like.
    low, high: >-
      For `accuracy` and `cosine_to_last`, a 95% bootstrap interval over samples. The tokens of a window, the queries of an
      image and the rows of a `split.group` are drawn together.
similarity:
  about: One row for each measure and pair of layers.
  columns:
    run_a, run_b, experiment: The two runs. Within one run they are the same, and `experiment` is null.
    split, layer_a, layer_b, measure, value: What was compared, and the result. For CLIP, a measure such as `cka_debiased_across_towers` has the image tower in `layer_a`.
    samples: How many samples the measure saw.
    baseline: "With `baseline: true`, the value when each sample is paired with another."
stitching:
  about: One row for each pair, fit, kernel and cut.
  columns:
    experiment, bottom, top: The experiment's name, and the two runs.
    control: >-
      Null, `self` or `random`. Under `random`, `bottom` is the run whose architecture was given random weights. A top's one
      `self` control is measured on the held-out rows that all its pairs keep.
    fit, kernel, fit_rows, fit_steps: How the stitcher was fitted. `kernel` is null before a transformer.
    layer_bottom, layer_top, matched: The cut, and whether its two layers are at the same share of the depth.
    split, test_rows: The test split, or else the validation split, and how many of its rows neither network was trained on.
    error, top_error, penalty, unit: The stitched network's error, the top's own, and the first less the second.
    distance: ‖stitched − own‖ / ‖own − its mean‖ for the top's activations. It is 0 for the top's own, and 1 for their mean.
    cka, cka_debiased: >-
      Linear CKA between the two networks at the cut, with each position as a sample. The second leaves out the first
      position of a language model's windows.
    tolerance, connected: Whether no matched cut of the pair has a penalty above the tolerance. Changing it refits nothing.
ablation:
  about: Each value of each axis against its baseline, with the other axes held.
  columns:
    axis, value, baseline, setting: What is compared, and the other axes' values. A setting that has no run at the baseline is left out.
    metric, split, better: >-
      The task's main metric, or the probe's score for a model with no head, on the most held-out split of both sides; and
      whether `higher` or `lower` is better. Tasks with different main metrics are not compared.
    layer: "`first`, `middle`, `last` or the `mean` over layers, in each model's own depth."
    mean, sd, baseline_mean, baseline_sd: Each side's mean and standard deviation over seeds, without runs that have no result.
    delta, low, high: The value's mean less the baseline's, with its 95% interval. With one seed, the interval is empty.
    seeds: The seeds of the side that has fewer, and 0 between models as they come.
    note: Why there is no interval, and how many runs diverged, were skipped, failed or did not learn.
    run, baseline_run: One run of each side, for joining with `runs`.
ablation_settings:
  about: The table that opens the report. Settings of one model and data set form a group or, if that leaves each alone, those of one data set.
  columns:
    run, baseline_run: The first run of the setting, and of its group's baseline.
    metric, split, better, layer, mean, sd, seeds, delta, low, high: As in `ablation`.
    best: Whether the setting beats every other of its group beyond the noise.
ablation_best:
  about: What the report's sentence on each axis is drawn from.
  columns:
    axis, run, rival_run: The axis, a run with its leading value, and a run of the rival.
    metric, split, better, layer, seeds, delta, low, high: As in `ablation`, but as a mean over the other axes.
    settings, left_out, reversed: How many settings the mean is over, how many lacked a value or a seed, and in how many the sign is clearly reversed.
claims:
  about: One row for each test. `claims.tex` has it in short.
  columns:
    claim, source, published, setting: What the study says, and the values of `each`.
    figure, expected: What was measured, in words, and the bound, as in `> 0`.
    verdict: "`supported`, `contradicted` or `inconclusive`."
    effect, low, high: The difference, or the figure itself, with its interval.
    mean_a, mean_b: The mean of each side.
    seeds: The seeds of the side that has fewer, and 0 for a model as it comes.
    method, note: The kind of interval, and what kept the test from a verdict or limits the verdict.
    testable: False if a condition in `given` is not met, a run did not learn, or the figure is missing.
    survives: Whether the verdict survives Holm's correction. It is empty if the test is inconclusive.
    seeds_needed: About how many seeds in all would decide an inconclusive test, if the effect and its noise stay as measured.
shrinking:
  about: One row for each smaller model, and one for the full model, whose `choose` and `repair` are null.
  columns:
    run, split, keep, choose, repair, blocks: The numbers of the blocks kept are text, as in `1 4 5`.
    metric, value, low, high: The task's main metric, or `agreement`, with its 95% interval.
    change, change_low, change_high: Less the full model's, on the same rows.
    samples, share: What was scored, and the share of the split's rows that this took.
    parameters, speedup_measured, hardware: The speed is that of the library's own forward pass, against the full model's.
exits:
  about: One row for each rule and threshold, and one for each rule and risk bound.
  columns:
    run, split, rule, threshold: A null threshold means that no sample leaves early. The split is never `shifted`.
    risk_bound, calibration_rows: The bound, and the rows that found its threshold. Both are null on the plain sweep.
    accuracy, disagreement: Against the labels, and against the last layer's predictions.
    mean_layer, speedup_layers: The mean exit layer, and the depth over it. That is a count, and not a time.
    speedup_measured: From `timing`. It is null for a threshold that was not timed.
exit_choice:
  about: Each run's fastest rule and threshold that change at most 1% of the predictions in a random half of the rows.
  columns:
    run, split, rule, threshold: What was chosen.
    accuracy, disagreement, mean_layer, speedup_layers: As in `exits`, on the other half.
timing:
  about: Inference with exits against the full model. The two take turns for three rounds, and texts of like length are batched together.
  columns:
    run, rule, threshold, rows, batch_size, hardware: What was timed, and on what.
    seconds_full, seconds: CPU time on one thread, and wall time otherwise. Decoding images and tokenising are left out.
    speedup_measured, speedup_layers: The median of the rounds' ratios, and the speed-up by layers on the same rows.
generation:
  about: The quality of the text that each layer samples.
  columns:
    run, split, layer, prompts: A null layer stands for the real continuations. The prompts are evenly spaced over the split.
    perplexity: That of the real continuations, as the layer predicts them.
    generated_perplexity: That of the layer's text, as the last layer predicts it. Repetition scores well, so read it beside `diversity`.
    diversity: The product, over n = 2 to 4, of the share of distinct n-grams of tokens within each text.
    coherence: The mean cosine between a prefix and its continuation, in the mean-pooled last layer of `embedder`.
generated_text:
  about: The texts behind `generation`.
  columns:
    run, layer, prefix, continuation: A null layer stands for the real continuation.
speculation:
  about: Self-speculative decoding, against transformers' `generate`.
  columns:
    run, split, layer, draft, prompts, hardware: What was timed, and on what.
    acceptance: The share of drafted tokens that were accepted.
    identical: The share of texts that equal those of `generate`.
    seconds_plain, seconds, speedup_measured: The time of `generate`, that of speculation, and the speed-up.
training:
  about: The curves of each training, with every layer's validation metrics.
  columns:
    run, step, metric, value: The step is the optimiser's.
data:
  about: One row for each split.
  columns:
    dataset, split, id, rows: The split, the id of its `prepare` step, and its size.
    class_counts, columns: As JSON, the rows of each class, and the columns that were read.
    also_in_train: >-
      How many held-out rows have the pixels or words of a training row, if the study reads the training split. In language
      modelling, lines of under 50 characters are not counted.
preprocessing:
  about: How each run's images reached its model.
  columns:
    run, preprocessing: In words.
settings:
  about: Each run's resolved settings.
  columns:
    run, setting, value: Values other than text are JSON.
steps:
  about: The steps behind each run.
  columns:
    run, step, id: The step's folder is `store/STEP/ID`.
    code, environment: The fingerprint of its code, and the versions of its libraries.
    tables, rests_on_outdated: The tables that it adds to, and the kinds of outdated steps that it rests on.
notices:
  about: What the steps warned of, and what lamina chose for you.
  columns:
    run, step, notice: The notice, in words.
rows.arrow:
  about: One split in Arrow's IPC format, in the folder of its `prepare` step. `lamina.data.prepared.PreparedSplit` opens that folder.
  columns:
    sample_id, digest: The row's place in its source, from 0 and before any cut, and a hash of its content.
    label: An index into the `classes` of `summary.json`, or a score.
    fine_label, group: With `coarse`, the index of the row's own class. With `split.group`, a number for its group.
    text, text_pair: The texts. For language modelling, the rows joined with nothing between them are the split's text.
    words, tags: A tagged sentence's words, and the tag of each.
    pixels, image: Decoded pixels, if all images have one shape of at most 64 × 64; or else the encoded files.
    audio, seconds, file: An encoded clip, how much of it is read, and its file's name.
    objects: For each object its `bbox` (left, top, width and height, in pixels), `label`, `area` and `iscrowd`.
features.parquet:
  about: >-
    A cache of features, uncompressed, in row groups of at most 32 MiB and 1,024 rows. Its metadata has `lamina.version`, and
    `lamina.rows`, which names the data that the ids refer to. Its footer has each layer's column sums and extremes.
  columns:
    sample_id: A unique int64.
    label, position, image: Further columns, with one value a row. A language model's token has its `position` in the window, and a DETR query its `image`.
    layer_0, layer_1, ...: Fixed-size lists of float32 or float16. A file may hold any layers, of any widths.
