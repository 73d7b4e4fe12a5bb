# CORAL: align the means and covariances of the domains' features.
#   mdlt train coral --data SHARDS --out RUN
stages:
  representation:
    penalties: {coral: {weight: 1}}
