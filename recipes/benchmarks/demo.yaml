# Handwritten digits in three domains with opposed tails. Brings its own data, and runs BoDA unless told otherwise.
#   mdlt train demo --out RUN
method_if_none: boda
protocol:
  data: {location: "builtin:digits", shots: {many: 20, few: 5}}
  model: {name: test_resnet, pretrained: false, image_size: 32, args: {norm_layer: groupnorm1, output_stride: 8}}
  augment: {crop_area: 0.8, flip: 0, jitter: 0.4, greyscale: 0.2}
  batch_size: 16
  steps: 601
  penalties: {boda: {temperature: 1}, coral: {weight: 1}}
  optimizer: {lr: 2.0e-3}
  schedule: {name: cosine, warmup: 0.05}
