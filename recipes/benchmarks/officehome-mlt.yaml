# OfficeHome-MLT. Published means: ERM 80.7, BoDA 82.3.
#   mdlt train boda officehome-mlt --data SHARDS --out RUN
extends: mdlt
protocol:
  data: {shots: {many: 60}}
