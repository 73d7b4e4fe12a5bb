# Applies wherever a recipe has a `protocol`. Such runs are as published: the augmentation is fixed, nothing
# follows the machine's speed, and validation only selects, by its plain accuracy.
defaults:
  augment: {crop_area: 0.7, flip: 0.5, jitter: 0.3}
protocol:
  cpu_time_limit: null
  select_on: mean
  penalties: {boda: {smallest_pair: 1}}
  stages:
    classifier: {learns_from_val: false}
