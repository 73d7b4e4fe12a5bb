# What to run on your own data, with no tuning. It plans its size, steps and augmentation from the data and the device.
#   mdlt train best --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 83.0, learning from val too. See docs/results.md.
stages:
  probe: {position: -1, fit: cosine}
  representation:
    keep_head: true
    only_if_better: true
    head: cosine
    loss: {name: adjusted, tau: 1.1, empty: 1}
    average: ema
    optimizer: {name: adam, lr: 1.0e-4, highest_lr: 3.0e-4, weight_decay: 0, layer_decay: null}
    schedule: {name: cosine, warmup: 0.1, min_lr: 0}
  classifier: {position: 1, fit: ensemble}
defaults:
  model: {name: vit_small_patch14_dinov2.lvd142m}
  batch_images: 48
  cpu_time_limit: 30m
  optimizer: {no_batchnorm_scale: 0.15, head_lr_scale: 10}
  stages:
    classifier: {learns_from_val: true}
