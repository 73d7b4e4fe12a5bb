# Each image weighs 1/N of its pair.
#   mdlt train reweight --data SHARDS --out RUN
stages:
  representation:
    reducer: {name: reweight, power: 1}
