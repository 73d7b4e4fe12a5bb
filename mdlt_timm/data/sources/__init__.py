"""Folders, archives, tables, webdataset shards and Hugging Face datasets, each read into a `Source`."""
