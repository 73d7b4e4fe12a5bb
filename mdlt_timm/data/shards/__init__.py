"""The shard format, and reading it from a disk or a URL."""
