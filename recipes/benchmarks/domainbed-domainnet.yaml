# DomainBed's protocol on DomainNet.
#   mdlt train boda domainbed-domainnet --holdout DOMAIN --data SHARDS --out RUN
extends: [domainnet-mlt, domainbed]
protocol:
  steps: 5001
  validate_every: 1000
  penalties:
    boda: {refresh_every: 2000}
