# The runs behind docs/results.md, sized for a CPU. That page says how to prepare the shards.
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --seeds 1
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --only pacs-lt
set: {batch_size: 12, steps: 301, precision: bf16, runtime.report: false, penalties.boda.smallest_pair: 1}
methods:
  erm:
  crt:
  smdg:
  boda:

  # When BoDA helps.
  published boda: {recipes: boda, set: {penalties.boda.temperature: 1, penalties.coral.weight: 1}}
  T 1: {recipes: boda, set: {penalties.boda.temperature: 1}}
  T 10: {recipes: boda, set: {penalties.boda.temperature: 10}}
  boda-m:
  da: {recipes: [da, crt]}
  probe then crt: {recipes: [probe, crt]}
  probe then boda: {recipes: [probe, boda]}
data:
  pacs-lt:
    recipes: resnet18
    set: {model.image_size: 96, precision: fp32}
    methods: [crt, smdg, boda]
  office-caltech:
    recipes: resnet18
    set: &small {model.image_size: 64, augment: &usual {crop_area: 0.7, flip: 0.5, jitter: 0.3}}
    methods: [crt, boda, T 1]
  pacs-unseen:
    shards: pacs-mlt
    recipes: resnet18
    set: {model.image_size: 64, augment: *usual, data.resplit: 0.1, penalties.boda.refresh_every: 100}
    holdout: each
    methods: [erm, smdg, published boda]
  boda-short:
    shards: pacs-lt-development
    recipes: resnet18
    set: *small
    methods: [crt, boda, T 1, T 10, published boda, boda-m, da, probe then crt, probe then boda]
  boda-long:
    shards: pacs-lt-development
    recipes: resnet18
    set: {model.image_size: 64, augment: *usual, steps: 1201}
    methods: [crt, boda, T 1]
  digits-balanced: &digits
    recipes: digits-mlt
    set:
      batch_size: 32
      steps: 601
      validate_every: 300
      penalties.boda: {start_step: 120, refresh_every: 120}
      runtime.report: true
    methods: [erm, boda]
  digits-same: *digits
  digits-opposed: *digits
seeds: 3
