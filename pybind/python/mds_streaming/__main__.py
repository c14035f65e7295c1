"""The `mds` command, as the wheel installs it."""

import os
import signal
import sys
from typing import Any

from mds_streaming import _native


def _make_remote(*arguments: Any) -> object:
    # Only now, since a command on folders needs none of the storage package.
    from mds_streaming.storage.remote import Remote

    return Remote(*arguments)


def main() -> None:
    # Python's own handler would only run once the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _native.provide(make_remote=_make_remote)
    sys.exit(_native.run_command(sys.argv, os.path.dirname(os.path.abspath(__file__))))


if __name__ == "__main__":
    main()
