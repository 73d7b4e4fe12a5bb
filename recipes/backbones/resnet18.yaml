# ResNet-18 with the weights that the papers used.
#   mdlt train boda resnet18 --data SHARDS --out RUN
model: {name: resnet18.tv_in1k}
