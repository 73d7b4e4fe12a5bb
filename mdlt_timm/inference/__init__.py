"""An exported model at work: on shards, or on image files."""
