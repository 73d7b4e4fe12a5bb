"""Weights & Biases: the live record, and Reports."""
