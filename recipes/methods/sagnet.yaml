# SagNet: features whose style says nothing of the class.
#   mdlt train sagnet --data SHARDS --out RUN
stages:
  representation:
    update: sagnet
