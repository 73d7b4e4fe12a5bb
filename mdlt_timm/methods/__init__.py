"""The mathematics: losses, penalties, heads and update rules. Knows no file, process or tracker.

The names here are all that a user's own part needs.
"""

from mdlt_timm.config.base import tunable
from mdlt_timm.methods.base import (
    Average,
    Batch,
    Features,
    Fit,
    Head,
    Loss,
    Outputs,
    Pass,
    Penalty,
    Reducer,
    Sampler,
    Splits,
    Task,
    Transform,
)
from mdlt_timm.methods.objective import Engine, Update, descend

__all__ = [
    "Average",
    "Batch",
    "Engine",
    "Features",
    "Fit",
    "Head",
    "Loss",
    "Outputs",
    "Pass",
    "Penalty",
    "Reducer",
    "Sampler",
    "Splits",
    "Task",
    "Transform",
    "Update",
    "descend",
    "tunable",
]
