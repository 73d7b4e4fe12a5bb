# VLCS-MLT. Published means: ERM 76.3, BoDA 77.3.
#   mdlt train boda vlcs-mlt --data SHARDS --out RUN
extends: mdlt
