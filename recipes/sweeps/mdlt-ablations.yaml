# The MDLT paper's ablations: the balanced distance, the calibration ν, and the CORAL term.
#   mdlt sweep mdlt-ablations --data SHARDS --out RUNS
methods:
  erm:
  da:
  boda-r:
    grid: {penalties.boda.nu: [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5]}
  boda-r without coral:
    recipes: boda-r
    set: {penalties.coral: null}
data:
  vlcs-mlt: {recipes: vlcs-mlt}
  pacs-mlt: {recipes: pacs-mlt}
  officehome-mlt: {recipes: officehome-mlt}
  terrainc-mlt: {recipes: terrainc-mlt}
  domainnet-mlt: {recipes: domainnet-mlt}
seeds: 3
