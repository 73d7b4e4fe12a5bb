# ResNet-50 with the weights that the papers used.
#   mdlt train boda resnet50 --data SHARDS --out RUN
model: {name: resnet50.tv_in1k}
