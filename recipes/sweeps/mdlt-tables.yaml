# The MDLT paper's main tables: 22 methods on five benchmarks, the best of 16 settings, three seeds.
#   mdlt sweep mdlt-tables --data SHARDS --out RUNS
#   mdlt sweep mdlt-tables --only pacs-mlt --trials 1 --data SHARDS --out RUNS
methods: [erm, irm, groupdro, mixup, mldg, coral, mmd, dann, cdann, mtl, sagnet, fish,
          focal, cbloss, ldam, bsoftmax, ssp, crt, boda-r, boda-m-r, boda, boda-m]
data:
  vlcs-mlt: {recipes: vlcs-mlt}
  pacs-mlt: {recipes: pacs-mlt}
  officehome-mlt: {recipes: officehome-mlt}
  terrainc-mlt: {recipes: terrainc-mlt}
  domainnet-mlt: {recipes: domainnet-mlt}
search: {trials: 16}
seeds: 3
