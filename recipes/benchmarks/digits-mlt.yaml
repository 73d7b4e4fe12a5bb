# Digits-MLT: a four-layer network from scratch, without augmentation.
#   mdlt train boda digits-mlt --data SHARDS --out RUN
extends: mdlt
protocol:
  model: {name: digits_cnn, pretrained: false, image_size: 28}
  data: {keep_overlap: true}  # its split is drawn, as the paper's is, and scored whole
  augment: {crop_area: 1, flip: 0, jitter: 0, greyscale: 0}
  batch_size: 64
  optimizer: {lr: 1.0e-3}
