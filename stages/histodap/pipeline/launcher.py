"""Starts stages from a process that has imported the libraries, which saves each about a second.

DVC still decides what runs. Its `histodap stage NAME` passes the name here and waits, or does the
work itself if no launcher is ready.
"""

import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryDirectory

from histodap.compute.watchdog import die_with_parent

_ADDRESS_VARIABLE = "HISTODAP_LAUNCHER"
_LONGEST_ADDRESS = 107
_PRELOADED = (
    "histodap.pipeline.stages",
    "histodap.pipeline.analysis",
    "histodap.report.build",
    "histodap.report.index",
    "matplotlib.figure",
    "scipy.special",
    "sklearn.neighbors",
)


@contextmanager
def launching(root: os.PathLike[str], variables: dict[str, str]) -> Iterator[dict[str, str]]:
    """Runs a launcher with these variables. Yields those that lead a stage to it."""
    with TemporaryDirectory() as private:
        address = f"{private}/socket"
        if sys.platform != "linux" or len(os.fsencode(address)) > _LONGEST_ADDRESS:
            yield variables
            return
        command = [sys.executable, "-P", "-m", "histodap", "launcher", address]
        with subprocess.Popen(
            command, cwd=root, env=os.environ | variables, preexec_fn=die_with_parent
        ) as launcher:
            try:
                yield variables | {_ADDRESS_VARIABLE: address}
            finally:
                launcher.kill()


def hand_over(name: str) -> int | None:
    """The stage's exit code, or None if no launcher took it."""
    if not (address := os.environ.get(_ADDRESS_VARIABLE)):
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(address):
            return None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage gets it too, and tidies up
        connection.sendall(name.encode())
        connection.shutdown(socket.SHUT_WR)
        return int(connection.makefile().read() or 1)


def next_stage(address: str) -> str:
    """Returns only in a child, once for each stage, with its name."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Under Python 3.14's default, the locks of Numba and tqdm are reported as leaked at `os._exit`.
    multiprocessing.set_start_method("fork", force=True)
    for module in _PRELOADED:
        import_module(module)
    gc.freeze()  # so that no child walks these objects, or copies their pages
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        while True:
            with listener.accept()[0] as connection:
                name = connection.makefile(encoding="utf-8").read()
                if not (child := os.fork()):
                    die_with_parent()
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    return name
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                connection.sendall(str(code).encode())
