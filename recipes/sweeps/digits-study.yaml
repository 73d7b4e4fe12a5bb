# The Digits-MLT study: transferability with balanced, identically tailed and oppositely tailed domains.
#   mdlt prepare digits-mlt --balanced mnist-m svhn --out SHARDS/digits-balanced
#   mdlt prepare digits-mlt --out SHARDS/digits-identical
#   mdlt prepare digits-mlt --backward svhn --out SHARDS/digits-opposed
#   mdlt sweep digits-study --data SHARDS --out RUNS
recipes: digits-mlt
methods: [erm, da, boda-r, boda]
data:
  digits-balanced:
  digits-identical:
  digits-opposed:
seeds: 3
