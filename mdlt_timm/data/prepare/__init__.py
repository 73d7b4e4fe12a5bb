"""Any source to a folder of shards."""

from mdlt_timm.data.prepare.build import make_shards
from mdlt_timm.data.prepare.dispatch import prepare

__all__ = ["make_shards", "prepare"]
