# `lamina run STUDY --profile slurm`. Give your site's partition and account in a second --profile: docs/clusters.md.
executor: slurm
jobs: 100
local-cores: 2
latency-wait: 60
# A job that was pre-empted or ran out of time goes on from its checkpoint.
retries: 3
default-resources:
  runtime: 240
  mem_mb: 8000
  nodes: 1
