# The runs behind docs/results.md, sized for a CPU. That page says how to prepare the shards.
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --seeds 1
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --only pacs-lt
set: {batch_size: 12, steps: 301, precision: bf16, runtime.report: false}
methods:
  erm:
  crt:
  smdg:
  boda:
  best:

  # `best` with layer decay, and that with one more part changed.
  layer decay: {recipes: best, set: &decay {optimizer.lr: 3.0e-4, optimizer.first_layer_scale: 0.0625}}
  no probe:
    recipes: best
    set: {<<: *decay, stages: {probe: null, representation: {keep_head: false, only_if_better: false}}}
  linear head:
    recipes: best
    set: {<<: *decay, head: linear, stages.probe.head: linear, stages.classifier.head: linear}
  no adjustment: {recipes: best, set: {<<: *decay, loss: ce, stages.probe.loss: ce, stages.classifier: null}}
  no average: {recipes: best, set: {<<: *decay, average: live}}
  swad: {recipes: best, set: {<<: *decay, average: swad, validate_every: 30}}
  redrawn: {recipes: best, set: {<<: *decay, augment.outline: 0.25, augment.random_filter: 0.25}}

  best redrawn: {recipes: best, set: {augment.outline: 0.25, augment.random_filter: 0.25}}
  lora: {recipes: best, set: {model.lora: {rank: 8}, optimizer.no_batchnorm_scale: 1}}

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
    methods: [crt, smdg, boda, best]
  pacs-lt-dinov2:
    shards: pacs-lt
    set: {model.name: vit_small_patch14_dinov2.lvd142m, model.image_size: 98}
    methods: [best]
  office-caltech:
    recipes: resnet18
    set: &small {model.image_size: 64}
    methods: [crt, boda, T 1, best]
  pacs-unseen:
    shards: pacs-mlt
    recipes: resnet18
    set: {model.image_size: 64, data.resplit: 0.1, penalties.boda.refresh_every: 100}
    holdout: each
    methods: [erm, smdg, published boda, best, best redrawn]
  ablation:
    shards: pacs-lt-development
    recipes: resnet18
    set: {model.image_size: 96}
    methods: [best, layer decay, no probe, linear head, no adjustment, no average, swad, redrawn]
  ablation-dinov2:
    shards: pacs-lt-development
    set: {model.name: vit_small_patch14_dinov2.lvd142m, model.image_size: 98, steps: 151}
    methods: [best, layer decay, lora]
  boda-short:
    shards: pacs-lt-development
    recipes: resnet18
    set: *small
    methods: [crt, boda, T 1, T 10, published boda, boda-m, da, probe then crt, probe then boda]
  boda-long:
    shards: pacs-lt-development
    recipes: resnet18
    set: {model.image_size: 64, steps: 1201}
    methods: [crt, boda, T 1, layer decay, no average]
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
