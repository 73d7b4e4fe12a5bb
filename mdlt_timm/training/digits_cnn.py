"""The import by which model cards register `digits_cnn` with timm."""

from mdlt_timm.models import digits_cnn  # noqa: F401
