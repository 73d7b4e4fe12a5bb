"""timm backbones, feature extraction and export."""
