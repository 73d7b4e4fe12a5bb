# `best` on four long-tailed data sets, with a small backbone and the same work on each. docs/results.md describes them.
#   mdlt sweep suite --data SHARDS --out RUNS
recipes: resnet18
set: {model.image_size: 96, steps: 301, batch_images: 48, runtime.report: false}
methods:
  best:
  crt:
  boda:
  best with boda: {recipes: best, set: {penalties.boda: {temperature: 0.1, smallest_pair: 30}}}
  best with smdg: {recipes: best, set: {penalties.smdg: {}}}
data:
  pacs-lt:
  blood-mlt:
  plankton-lt: {methods: [best, crt]}
  chars-mlt:
seeds: 3
