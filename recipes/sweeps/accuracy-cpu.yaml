# The runs behind docs/results.md, sized for a CPU. That page says how to prepare the shards.
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --seeds 1
#   mdlt sweep accuracy-cpu --data SHARDS --out RUNS --only pacs-lt
recipes: resnet18
set: {model.image_size: 96, batch_size: 12, steps: 301, precision: bf16, runtime.report: false}
methods:
  erm:
  crt:
  smdg:
  boda:
  best:

  published boda: {recipes: boda, set: {penalties.coral.weight: 1}}
  T 0.1: {recipes: boda, set: {penalties.boda.temperature: 0.1}}
  T 10: {recipes: boda, set: {penalties.boda.temperature: 10}}
  weight 0.02: {recipes: boda, set: {penalties.boda.weight: 0.02}}
  ν 0: {recipes: boda, set: {penalties.boda.nu: 0}}
  da: {recipes: [da, crt]}
data:
  boda-short:
    shards: pacs-lt-development
    set: {model.image_size: 64}
    methods: [crt, boda, da]
  boda-long:
    shards: pacs-lt-development
    set: {model.image_size: 64, steps: 1201}
    methods: [crt, boda, published boda]
seeds: 3
