# The accuracy rows that need a GPU: the papers' results on PACS and Digits-MLT, and `best` against them.
#   mdlt sweep accuracy --seeds 1 --data SHARDS --out RUNS
#   mdlt sweep accuracy --data SHARDS --out RUNS
# SHARDS holds pacs-mlt, pacs-lt, and the three sets of `digits-study`.
methods:
  erm:
  crt:
  boda:
  boda-m:
  smdg:
  best:
  best dinov2-large: {recipes: [best, dinov2-large-lora]}
data:
  pacs-mlt:
    recipes: pacs-mlt
    methods: [erm, boda, boda-m, best, best dinov2-large]
  pacs-lt:
    recipes: mdlt
    methods: [erm, crt, boda, best]
  pacs-domainbed:
    shards: pacs-mlt
    recipes: domainbed
    holdout: each
    methods: [erm, boda, best]
  pacs-smdg:
    shards: pacs-mlt
    recipes: smdg-paper
    holdout: each
    methods: [erm, smdg]
  digits-balanced: {recipes: digits-mlt, methods: [erm, boda]}
  digits-same: {recipes: digits-mlt, methods: [erm, boda]}
  digits-opposed: {recipes: digits-mlt, methods: [erm, boda]}
seeds: 3
