# BoDA's representation stage, with the CORAL term that its authors' code has.
#   mdlt train boda-r --data SHARDS --out RUN
extends: coral
stages:
  representation:
    penalties: {boda: {}}
