# TerraInc-MLT. Published means: ERM 75.3, BoDA 82.3.
#   mdlt train boda terrainc-mlt --data SHARDS --out RUN
extends: mdlt
protocol:
  data: {shots: {few: 25}}
