# BoDA in two stages (BoDA r,c in the paper).
#   mdlt train boda --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 71.7. See docs/results.md.
extends: [boda-r, crt]
