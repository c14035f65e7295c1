"""Real servers, each started as a process of its own with its update checks and reports off."""

import os
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"
AZURE_ACCOUNT, AZURE_KEY = "account", b64encode(SECRET.encode()).decode()


@contextmanager
def _running(folder, command, **variables):
    """Gives the port that was put in place of `{port}`, once something listens there."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = Path(folder, "log")
    with open(log, "w") as out:
        command = [str(part).replace("{port}", str(port)) for part in command]
        process = subprocess.Popen(command, env=os.environ | variables, stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + 120
        while not _listens(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def moto(folder):
    return _running(folder, [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p{port}"])


def minio(folder):
    return _running(
        folder,
        ["minio", "server", "--quiet", "--address", "127.0.0.1:{port}", folder / "data"],
        MINIO_ROOT_USER=KEY_ID,
        MINIO_ROOT_PASSWORD=SECRET,
        MINIO_SITE_REGION="eu-west-3",
        MINIO_BROWSER="off",
        MINIO_CALLHOME_ENABLE="off",
        MINIO_UPDATE="off",
    )


def azurite(folder):
    options = ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", "{port}", *options]
    return _running(folder, command, AZURITE_ACCOUNTS=f"{AZURE_ACCOUNT}:{AZURE_KEY}")


def sftp(folder):
    """Serves `folder/data` to the user `me`, by password or by the key in `folder/user.pub`."""
    (folder / "data").mkdir()
    keys = ["--key", folder / "host", "--authorized-keys", folder / "user.pub"]
    # Tests change the folder behind its back. With no cache of listings at all, it can deadlock.
    options = ["--user", "me", "--pass", SECRET, "--dir-cache-time", "1ms", "--config", os.devnull]
    command = ["rclone", "serve", "sftp", folder / "data", "--addr", "127.0.0.1:{port}"]
    return _running(folder, [*command, *keys, *options])
