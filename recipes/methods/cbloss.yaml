# Each image weighs the inverse of its pair's effective number.
#   mdlt train cbloss --data SHARDS --out RUN
stages:
  representation:
    reducer: cbloss
