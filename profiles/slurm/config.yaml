# `lamina run STUDY --profile slurm`. Give your site's partitions and account in a second --profile: docs/clusters.md.
executor: slurm
jobs: 100
# The most jobs at once on the launching machine.
local-cores: 2
latency-wait: 60
# A job that failed or ran out of time goes on from its checkpoint. A pre-emption uses up no retry.
retries: 3
default-resources:
  runtime: 240
  mem_mb: 8000
  nodes: 1
