# DANN with a discriminator that knows the class.
#   mdlt train cdann --data SHARDS --out RUN
extends: dann
stages:
  representation:
    update: {conditional: true}
