# PACS-MLT. Published means: ERM 97.1, BoDA 97.2.
#   mdlt train boda pacs-mlt --data SHARDS --out RUN
extends: mdlt
