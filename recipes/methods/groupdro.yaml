# GroupDRO: domains with a high loss gain weight.
#   mdlt train groupdro --data SHARDS --out RUN
stages:
  representation:
    reducer: groupdro
