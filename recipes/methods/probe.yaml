# A first stage: a classifier on the frozen backbone, from which fine-tuning starts. It can precede any linear head.
#   mdlt train probe crt --data SHARDS --out RUN
stages:
  probe: {position: -1, trains: head, sampler: balanced, select: last}
  representation: {keep_head: true, skip: false}
defaults:
  stages:
    probe: {steps: 601, validate_every: 600, views: 1, views_per_pair: 16, optimizer: {lr: 2.0e-3}, schedule: cosine}
