# BoDA-M in two stages (BoDA-M r,c in the paper).
#   mdlt train boda-m --data SHARDS --out RUN
extends: [boda-m-r, crt]
