# BoDA's representation stage with the Mahalanobis distance.
#   mdlt train boda-m-r --data SHARDS --out RUN
# Accuracy on PACS-LT's development split (ResNet-18, 64 pixels, 301 steps): 59.4. See docs/results.md.
extends: boda-r
stages:
  representation:
    penalties: {boda: {distance: mahalanobis}}
