"""Metrics and transferability, as functions of arrays."""
