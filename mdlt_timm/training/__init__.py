"""The one loop, its stages and checkpoints; the only package that knows Accelerate."""
