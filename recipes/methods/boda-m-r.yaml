# BoDA's representation stage with the Mahalanobis distance.
#   mdlt train boda-m-r --data SHARDS --out RUN
extends: boda-r
stages:
  representation:
    penalties: {boda: {distance: mahalanobis}}
