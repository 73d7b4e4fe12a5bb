# Marginal transfer learning: the classifier also reads its domain's mean feature.
#   mdlt train mtl --data SHARDS --out RUN
stages:
  representation:
    head: mtl
