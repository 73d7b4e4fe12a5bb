"""Any source to a folder of shards."""

from mdlt_timm.data.prepare.build import make_shards, prepare

__all__ = ["make_shards", "prepare"]
