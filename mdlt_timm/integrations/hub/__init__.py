"""Models and shards on the Hugging Face Hub."""
