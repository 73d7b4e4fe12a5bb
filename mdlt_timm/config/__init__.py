"""Recipes to a checked configuration."""
