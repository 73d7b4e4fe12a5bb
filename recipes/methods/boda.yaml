# BoDA in two stages (BoDA r,c in the paper).
#   mdlt train boda --data SHARDS --out RUN
extends: [boda-r, crt]
