"""Figures, tables and pages. Reads run folders, never a live trainer."""
