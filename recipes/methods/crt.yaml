# A second stage: a fresh classifier on balanced classes. Alone it follows ERM; it can follow any method but `best`.
#   mdlt train crt --data SHARDS --out RUN
#   mdlt train focal crt --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 69.6. See docs/results.md.
stages:
  representation: {}
  classifier: {position: 1, trains: head, sampler: balanced}
defaults:
  stages:
    classifier:
      steps: 1501
      validate_every: 250
      optimizer: {lr: 5.0e-4}
