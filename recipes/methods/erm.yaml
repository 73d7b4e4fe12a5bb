# Plain fine-tuning with cross-entropy.
#   mdlt train erm --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 64.2. See docs/results.md.
stages:
  representation: {skip: false}
