"""Recipes to a checked configuration. Imports no torch, so that a mistake is reported at once."""
