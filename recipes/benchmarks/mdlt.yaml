# What the MDLT benchmarks share: ResNet-50 at 224, Adam at 5e-5, 5,001 steps.
#   mdlt train boda mdlt --data SHARDS --out RUN
protocol:
  model: {name: resnet50.tv_in1k, image_size: 224}
  batch_size: 24
  steps: 5001
  validate_every: 100
  optimizer: {lr: 5.0e-5}
  penalties:
    boda: {weight: 0.1, temperature: 1, refresh_every: 120}
    coral: {weight: 1}
