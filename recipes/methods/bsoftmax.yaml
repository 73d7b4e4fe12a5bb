# Balanced softmax: logits shifted by the log counts of the image's domain.
#   mdlt train bsoftmax --data SHARDS --out RUN
stages:
  representation:
    loss: bsoftmax
