"""Readers of what users have: folders, archives, tables, annotations, webdataset shards and Hugging Face datasets."""
