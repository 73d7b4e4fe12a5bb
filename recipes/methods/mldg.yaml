# MLDG: first-order meta-learning over domains.
#   mdlt train mldg --data SHARDS --out RUN
stages:
  representation:
    update: mldg
