"""Fine-tune timm classifiers on multi-domain, long-tailed data."""
