"""Shards to batches: which images, in what order, decoded and augmented."""
