# Focal loss: easy images count less.
#   mdlt train focal --data SHARDS --out RUN
stages:
  representation:
    loss: focal
