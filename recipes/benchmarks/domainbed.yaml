# DomainBed's leave-one-domain-out protocol, for PACS, VLCS, Office-Home and TerraIncognita.
#   mdlt train boda domainbed --holdout DOMAIN --data SHARDS --out RUN
extends: mdlt
protocol:
  data: {resplit: 0.2}
  batch_size: 32
  validate_every: 300
