# (β + γ) − α against accuracy, over 20 ERM models on each of the shards of `digits-study`.
#   mdlt sweep digits-transferability --data SHARDS --out RUNS
recipes: digits-mlt
methods: [erm]
grid:
  optimizer.lr: [3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]
  optimizer.weight_decay: [0, 1.0e-5, 1.0e-4, 1.0e-3]
data:
  digits-balanced:
  digits-same:
  digits-opposed:
