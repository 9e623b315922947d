"""The `roundel` command, which is a C program inside this package."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and the ranks would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "roundel"), ["roundel", *sys.argv[1:]])


if __name__ == "__main__":
    main()
