# Representation self-challenging: train without the most telling features.
#   mdlt train rsc --data SHARDS --out RUN
stages:
  representation:
    head: rsc
