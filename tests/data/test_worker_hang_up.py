"""A worker whose parent stops in the middle of taking a batch."""

import subprocess
import sys

PARENT = """
import socket
from multiprocessing import resource_sharer

from mdlt_timm.data.loading.loader import Workers

def offer(_):
    return resource_sharer.DupFd(1)

workers = Workers(offer, 1, False)
[offered] = workers.map([0])
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(offered._id[0])
    connection.recv(1)
offered.detach()  # served only once the broken connection has been dealt with
workers.close()
"""


def test_the_worker_prints_no_traceback():
    done = subprocess.run([sys.executable, "-c", PARENT], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
