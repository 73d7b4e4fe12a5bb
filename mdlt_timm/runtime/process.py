"""Settings of the whole process. A command may change them for good; a library call puts them back."""

import multiprocessing
import os
import random
import warnings
from contextlib import ExitStack, suppress
from typing import Any

owned = False


def own() -> None:
    """Allow tuning that cannot be undone. Call it before torch is imported."""
    global owned
    owned = True
    # OpenMP threads spin for milliseconds between operations. As soon as anything else wants a core, that slows a CPU
    # run tens of times; a short spin costs nothing on an idle machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Mirrors of the Hub are set up with a timeout of decades, which overflows in its client's poll().
    if (timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdecimal():
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 24 * 3600))


def restore_on_exit(stack: ExitStack) -> None:
    """Have `stack` put back, as they are now, the settings that we or our libraries change in passing."""
    import numpy as np
    import torch

    stack.enter_context(warnings.catch_warnings())
    stack.callback(_set_environment, dict(os.environ))
    stack.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(allow_none=True), force=True)
    stack.callback(random.setstate, random.getstate())
    stack.callback(np.random.set_state, np.random.get_state(legacy=False))
    stack.callback(torch.set_rng_state, torch.get_rng_state())
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    stack.callback(torch.set_default_dtype, torch.get_default_dtype())
    cudnn: Any = torch.backends.cudnn
    flags = [(cudnn.conv, "fp32_precision"), (cudnn.rnn, "fp32_precision"), (cudnn, "allow_tf32"), (cudnn, "benchmark")]
    for owner, flag in flags:
        with suppress(RuntimeError):  # `allow_tf32` cannot be read where the two newer flags contradict it
            stack.callback(setattr, owner, flag, getattr(owner, flag))


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
