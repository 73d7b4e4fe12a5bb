# Self-supervised pretraining by rotation prediction, then ERM.
#   mdlt train ssp --data SHARDS --out RUN
stages:
  pretraining: {position: -2, transform: rotation}
  representation: {skip: false}
