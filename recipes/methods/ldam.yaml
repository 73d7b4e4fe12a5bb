# LDAM: larger margins for rarer classes.
#   mdlt train ldam --data SHARDS --out RUN
stages:
  representation:
    loss: ldam
