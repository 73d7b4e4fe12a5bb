# The SMDG paper's label-shift curves: each source domain loses 10% to 90% of some of its classes.
#   mdlt sweep label-shift --data SHARDS --out RUNS
methods: [smdg, cdann, mldg, mmd, mixup]
grid: {data.thin.ratio: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]}
data:
  pacs: {shards: pacs-mlt, recipes: smdg-paper, holdout: each}
  officehome: {shards: officehome-mlt, recipes: smdg-paper-officehome, holdout: each}
seeds: 3
