"""Processes and devices, files, signals and progress. The only user of Accelerate."""
