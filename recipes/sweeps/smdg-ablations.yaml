# The SMDG paper's ablations: without the semantic term, without re-weighting, and without both (`erm`).
#   mdlt sweep smdg-ablations --data SHARDS --out RUNS
methods:
  erm:
  smdg without the semantic term:
    recipes: smdg
    set: {penalties.smdg: null}
  smdg without re-weighting:
    recipes: smdg
    set: {reducer: mean}
  smdg:
data:
  pacs: {shards: pacs-mlt, recipes: smdg-paper, holdout: each}
  officehome: {shards: officehome-mlt, recipes: smdg-paper-officehome, holdout: each}
seeds: 3
