# DINOv2 ViT-L/14 with LoRA, which is merged on export.
#   mdlt train boda dinov2-large-lora --data SHARDS --out RUN
model: {name: vit_large_patch14_dinov2.lvd142m, lora: {rank: 8}}
optimizer: {no_batchnorm_scale: 1}  # adapters start at zero, and need the whole rate
