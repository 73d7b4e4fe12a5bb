# ConvNeXt-T, pretrained on ImageNet-22k.
#   mdlt train boda convnext-tiny --data SHARDS --out RUN
model: {name: convnext_tiny.fb_in22k}
