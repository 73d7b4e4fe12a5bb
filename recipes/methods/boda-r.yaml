# BoDA's representation stage. The protocols restore its authors' temperature and CORAL term.
#   mdlt train boda-r --data SHARDS --out RUN
extends: coral
stages:
  representation:
    penalties: {boda: {}}
defaults:
  penalties: {boda: {temperature: 0.1}, coral: {weight: 0}}  # the evidence is in docs/results.md
