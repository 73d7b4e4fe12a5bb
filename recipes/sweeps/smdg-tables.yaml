# The SMDG paper's main tables: leave one domain out with ResNet-18. `erm` is its Deep All.
#   mdlt sweep smdg-tables --data SHARDS --out RUNS
methods: [erm, dann, cdann, mldg, mmd, mixup, smdg]
data:
  pacs: {shards: pacs-mlt, recipes: smdg-paper, holdout: each}
  vlcs: {shards: vlcs-mlt, recipes: smdg-paper, holdout: each}
  officehome: {shards: officehome-mlt, recipes: smdg-paper-officehome, holdout: each}
seeds: 3
