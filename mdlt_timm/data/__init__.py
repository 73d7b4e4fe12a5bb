"""Sources to splits to shards, and shards to batches. Knows no model and no method."""
