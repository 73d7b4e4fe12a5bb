# MMD: align the domains' features under a Gaussian kernel.
#   mdlt train mmd --data SHARDS --out RUN
stages:
  representation:
    penalties: {mmd: {}}
