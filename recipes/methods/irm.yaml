# Invariant risk minimisation.
#   mdlt train irm --data SHARDS --out RUN
stages:
  representation:
    penalties: {irm: {}}
