# The Digits-MLT study: transferability with balanced, identically tailed and oppositely tailed domains.
#   mdlt prepare digits-mlt --tail-ratio 1 --out SHARDS/digits-balanced
#   mdlt prepare digits-mlt --out SHARDS/digits-same
#   mdlt prepare digits-mlt --backward svhn --out SHARDS/digits-opposed
#   mdlt sweep digits-study --data SHARDS --out RUNS
recipes: digits-mlt
methods: [erm, da, boda-r, boda]
data:
  digits-balanced:
  digits-same:
  digits-opposed:
seeds: 3
