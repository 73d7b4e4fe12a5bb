# BoDA's representation stage. The protocols restore its authors' temperature and CORAL term.
#   mdlt train boda-r --data SHARDS --out RUN
# Test accuracy on PACS-LT (ResNet-18, 96 pixels, 301 steps): 69.4. See docs/results.md.
stages:
  representation:
    penalties: {coral: {}, boda: {distance: euclidean, balanced: true}}
defaults:
  penalties: {boda: {temperature: 0.1}, coral: {weight: 0}}  # weight 0 is off; docs/results.md has the evidence
