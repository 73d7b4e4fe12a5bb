# Each image weighs 1/√N of its pair.
#   mdlt train sqrt-reweight --data SHARDS --out RUN
stages:
  representation:
    reducer: {name: reweight, power: 0.5}
