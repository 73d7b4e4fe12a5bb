"""Figures, tables, pages, W&B Reports and the Hub. Reads run folders, never a live trainer."""
