# DANN: features that hide the domain from a discriminator.
#   mdlt train dann --data SHARDS --out RUN
stages:
  representation:
    update: {name: dann, conditional: false}
    optimizer: {betas: [0.5, 0.9]}
