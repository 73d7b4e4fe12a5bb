# BoDA's representation stage. The protocols restore its authors' temperature, pair sizes and CORAL term.
#   mdlt train boda-r --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 66.1. See docs/results.md.
stages:
  representation:
    penalties: {coral: {}, boda: {distance: euclidean, balanced: true}}
defaults:
  penalties: {boda: {temperature: 0.1, smallest_pair: 30}, coral: {weight: 0}}  # see docs/results.md; 0 is off
