# The SMDG paper's leave-one-domain-out protocol, for PACS and VLCS. It selects on source-domain validation.
#   mdlt train smdg smdg-paper --holdout DOMAIN --data SHARDS --out RUN
protocol:
  model: {name: resnet18.tv_in1k, image_size: 224, batchnorm: train}
  data: {resplit: 0.1}
  augment: {jitter: 0, greyscale: 0}
  batch_size: 64
  penalties: {boda: {temperature: 1}, coral: {weight: 1}}
  stages:
    representation:
      epochs: 180
      optimizer: {lr: 2.0e-4, weight_decay: 1.0e-5}
      schedule: {name: step, decay_rate: 0.95, decay_every: 0.0277778, min_lr: 5.0e-5}  # every 5 of 180 epochs
