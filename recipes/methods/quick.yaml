# The first thing to run: a frozen backbone and a fitted classifier, in under two minutes on a CPU.
#   mdlt train quick --data SHARDS --out RUN
stages:
  representation: {skip: true}
  classifier: {position: 1, fit: ensemble}
defaults:
  model: {name: vit_small_patch14_dinov2.lvd142m}
  cpu_time_limit: 2m
  stages:
    classifier: {learns_from_val: true}
