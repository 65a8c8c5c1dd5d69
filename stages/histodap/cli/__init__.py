"""The command line. It stays thin, and each command imports what it needs when it runs."""

import errno
import io
import os
import sys

from histodap.cli import building, reviewing, using  # noqa: F401 (they register their commands)
from histodap.cli.app import app
from histodap.errors import HistodapError


def main() -> None:
    # Arrow's own allocator holds on to gigabytes of address space, which a `ulimit` counts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # labels and ids can be any text, in any locale
    try:
        app()
    except HistodapError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        advice = "; free some space and run again" if error.errno == errno.ENOSPC else ""
        sys.exit(f"error: {error}{advice}")
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class of its own for this.
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        sys.exit("error: out of memory; use fewer workers (--workers) or fewer tiles")
