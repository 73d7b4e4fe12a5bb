import os
import select

import pytest

from mdlt_timm.runtime import process


@pytest.mark.parametrize(("given", "kept"), [("1500000000", "86400"), ("30", "30")])
def test_a_hub_timeout_is_cut_to_what_a_connection_can_wait(given, kept, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", given)
    process.own()
    assert os.environ["HF_HUB_ETAG_TIMEOUT"] == kept
    with open(os.devnull) as ready:
        waiting = select.poll()
        waiting.register(ready)
        assert waiting.poll(1000 * int(os.environ["HF_HUB_ETAG_TIMEOUT"]))
