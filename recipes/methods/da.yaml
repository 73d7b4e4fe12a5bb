# The ablation of BoDA with neither balanced distances nor calibration.
#   mdlt train da --data SHARDS --out RUN
# Accuracy on PACS-LT's development split (ResNet-18, 64 pixels, 301 steps): 55.6. See docs/results.md.
extends: boda-r
stages:
  representation:
    penalties: {boda: {balanced: false, nu: 0}}
defaults:
  penalties: {boda: {temperature: 1}}  # with no division by the pair's size, the logits are large already
