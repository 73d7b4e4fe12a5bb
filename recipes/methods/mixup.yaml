# Mixup between domains.
#   mdlt train mixup --data SHARDS --out RUN
stages:
  representation:
    transform: mixup
