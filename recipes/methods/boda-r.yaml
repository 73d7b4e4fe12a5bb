# BoDA's representation stage. The protocols switch on the CORAL term that its authors' code has.
#   mdlt train boda-r --data SHARDS --out RUN
extends: coral
stages:
  representation:
    penalties: {boda: {}}
defaults:
  penalties: {coral: {weight: 0}}  # it aligns domains whose labels differ, which cost accuracy: docs/results.md
