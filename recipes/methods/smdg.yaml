# SMDG: re-weighted classes, and each class's centroids pulled together across domains.
#   mdlt train smdg --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 72.1. See docs/results.md.
extends: reweight
stages:
  representation:
    head: bottleneck
    penalties: {smdg: {}}
