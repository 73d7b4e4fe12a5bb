# The SMDG paper's protocol on Office-Home.
#   mdlt train smdg smdg-paper-officehome --holdout DOMAIN --data SHARDS --out RUN
extends: smdg-paper
protocol:
  data: {thin: {classes: 15}}
  optimizer: {lr: 3.0e-3}
