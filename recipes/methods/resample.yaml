# Classes drawn uniformly within each domain.
#   mdlt train resample --data SHARDS --out RUN
stages:
  representation:
    sampler: balanced
