# Plain fine-tuning with cross-entropy.
#   mdlt train erm --data SHARDS --out RUN
stages:
  representation: {}
