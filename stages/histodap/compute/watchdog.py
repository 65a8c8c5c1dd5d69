"""Ends a stage with the run that started it, and says why a stage ended if it no longer can."""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress

RUN_PID_VARIABLE = "HISTODAP_RUN_PID"
_SET_PARENT_DEATH_SIGNAL = 1
_POLL_SECONDS = 0.2


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _watch_run() -> None:
    """End this process when `histodap run` ends. DVC and a shell are between the two."""
    if pid := os.environ.get(RUN_PID_VARIABLE):
        threading.Thread(target=_exit_after_process, args=(int(pid),), daemon=True).start()


def _exit_after_process(pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)


def report_if_killed(name: str) -> None:
    """Go on in a child process, while this one waits. Call it before any thread starts."""
    if sys.platform != "linux":
        _watch_run()
        return
    if "DVC_STAGE" in os.environ:  # so that killing a plain `dvc repro` ends its stage too
        die_with_parent()
    if not (child := os.fork()):
        die_with_parent()
        return
    _watch_run()
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the child too
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGKILL:
        print(
            f"error: stage {name} was killed, which the system does when memory runs out. Use "
            "fewer workers (--workers), or give the job more memory; finished work is kept",
            file=sys.stderr,
            flush=True,
        )
    os._exit(code if code >= 0 else 128 - code)
