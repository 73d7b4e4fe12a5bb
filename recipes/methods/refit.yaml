# A last stage: a blend of classifiers fitted to the training and validation features. It can follow any method.
#   mdlt train boda-r refit --data SHARDS --out RUN
stages:
  representation: {}
  classifier: {position: 1, fit: ensemble}
defaults:
  stages:
    classifier: {learns_from_val: true}
