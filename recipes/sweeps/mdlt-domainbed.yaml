# The MDLT paper's domain-generalization table: leave one domain out, under DomainBed's protocol.
#   mdlt sweep mdlt-domainbed --data SHARDS --out RUNS
methods:
  erm:
  coral:
  boda without coral:
    recipes: boda
    set: {penalties.coral: null}
  boda:
data:
  vlcs: {shards: vlcs-mlt, recipes: domainbed, holdout: each}
  pacs: {shards: pacs-mlt, recipes: domainbed, holdout: each}
  officehome: {shards: officehome-mlt, recipes: domainbed, holdout: each}
  terrainc: {shards: terrainc-mlt, recipes: domainbed, holdout: each}
  domainnet: {shards: domainnet-mlt, recipes: domainbed-domainnet, holdout: each}
search: {trials: 16}
seeds: 3
