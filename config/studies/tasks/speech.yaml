# Where two speech models hold what was said, and who said it.
# The clips: git clone https://github.com/Jakobovski/free-spoken-digit-dataset ~/data/fsdd
name: speech
plugins:
  spoken-digits: spoken_digits.py:read
datasets:
  fsdd:
    task: audio-classification
    files: {test: ~/data/fsdd/recordings}
    reader: spoken-digits
models:
  wav2vec2-base: {hf: facebook/wav2vec2-base-960h}
  whisper-tiny: {hf: openai/whisper-tiny}
run:
  cache: {max_rows: 180}   # Whisper pads every clip to 30 seconds, which makes it slow on a CPU
grid:
  model: [wav2vec2-base, whisper-tiny]
  data.label: [digit, speaker]
analyses:
  selection: {split: test}   # the rows that are cached anyway; the probe is cross-validated on them
report:
  panels: [model]
  labels: {data.label: Label}
