# What to run on your own data, with no tuning. docs/results.md has its accuracy, and the evidence for each part.
#   mdlt train best --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 78.4. See docs/results.md.
stages:
  probe:
    position: -1
    trains: head
    head: cosine
    loss: adjusted
    select: last
  representation:
    keep_head: true
    only_if_better: true
    head: cosine
    loss: {name: adjusted, tau: 1.1}
    average: ema
    optimizer: {name: adam, lr: 1.0e-4, weight_decay: 0, layer_decay: null}
    schedule: {name: cosine, warmup: 0.1, min_lr: 0}
  # The backbone has memorised the rare pairs, so τ = 1 no longer undoes the imbalance. This stage drifts towards
  # overdoing it, and validation says where to stop.
  classifier:
    position: 1
    trains: head
    keep_head: true
    only_if_better: true
    head: cosine
    loss: {name: adjusted, tau: 1.5}
defaults:
  optimizer: {no_batchnorm_scale: 0.15}
  model: {name: vit_small_patch14_dinov2.lvd142m}
  stages:
    probe: {steps: 601, validate_every: 600, views: 1, views_per_pair: 16, optimizer: {lr: 2.0e-3}, schedule: cosine}
    classifier: {steps: 301, validate_every: 50, views: 1, views_per_pair: 16, optimizer: {lr: 1.0e-4}}
