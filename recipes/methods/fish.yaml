# Fish: gradient matching by one inner step per domain.
#   mdlt train fish --data SHARDS --out RUN
stages:
  representation:
    update: fish
