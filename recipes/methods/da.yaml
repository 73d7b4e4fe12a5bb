# The ablation of BoDA with neither balanced distances nor calibration.
#   mdlt train da --data SHARDS --out RUN
extends: boda-r
stages:
  representation:
    penalties: {boda: {balanced: false, nu: 0}}
defaults:
  penalties: {boda: {temperature: 1}}  # with no division by the pair's size, the logits are large already
