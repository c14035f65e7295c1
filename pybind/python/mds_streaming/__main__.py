"""The `mds` command, as the wheel installs it."""

import os
import signal
import sys

from mds_streaming import _native, _remotes


def main() -> None:
    # Python's own handler would only run once the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _remotes.offer_to_rust()
    sys.exit(_native.run_command(sys.argv, os.path.dirname(os.path.abspath(__file__))))


if __name__ == "__main__":
    main()
