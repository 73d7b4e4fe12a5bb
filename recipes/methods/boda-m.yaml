# BoDA-M in two stages (BoDA-M r,c in the paper).
#   mdlt train boda-m --data SHARDS --out RUN
# Accuracy on PACS-LT's development split (ResNet-18, 64 pixels, 301 steps): 62.6. See docs/results.md.
extends: [boda-m-r, crt]
