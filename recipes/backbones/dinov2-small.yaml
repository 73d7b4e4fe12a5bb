# DINOv2 ViT-S/14. Its image size must be a multiple of 14.
#   mdlt train boda dinov2-small --data SHARDS --out RUN
model: {name: vit_small_patch14_dinov2.lvd142m}
defaults:
  optimizer: {layer_decay: 0.8}
