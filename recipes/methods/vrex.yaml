# VREx: penalise the variance of the domains' losses.
#   mdlt train vrex --data SHARDS --out RUN
stages:
  representation:
    penalties: {vrex: {}}
