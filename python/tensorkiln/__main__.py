"""The `tensorkiln` command."""

import signal
import sys

from tensorkiln._native import _run_command


def _main() -> int:
    # Python's handler would wait for the command to end. A signal that the parent ignores stays ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _run_command(["tensorkiln", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(_main())
