# SMDG: re-weighted classes, and each class's centroids pulled together across domains.
#   mdlt train smdg --data SHARDS --out RUN
extends: reweight
stages:
  representation:
    head: bottleneck
    penalties: {smdg: {}}
