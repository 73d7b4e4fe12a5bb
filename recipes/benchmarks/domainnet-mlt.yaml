# DomainNet-MLT. Published means: ERM 58.6, BoDA 61.7.
#   mdlt train boda domainnet-mlt --data SHARDS --out RUN
extends: mdlt
protocol:
  batch_size: 32
  steps: 15001
  validate_every: 300
  penalties:
    boda: {start_step: 3000, refresh_every: 2000}
