"""What many tests need: small data sets, and real processes."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from mds_streaming import MDSWriter

MDS = str(Path(sys.executable).with_name("mds"))
ALL = list(range(100))
COLUMNS = {"id": "int", "text": "str"}


def sample(number):
    return {"id": number, "text": f"sample {number:06}"}


def write_numbers(out, count=100, first=0, size_limit=600, **options):
    """A data set of `sample(first)` and on. The default limit gives shards of about 14 samples."""
    with MDSWriter(out=out, columns=COLUMNS, size_limit=size_limit, **options) as writer:
        for number in range(first, first + count):
            writer.write(sample(number))
    return str(out)


def write_index(folder, shard_sizes):
    """An index without shards, which is all that an order needs."""
    settings = {"column_encodings": ["int"], "column_names": ["id"], "column_sizes": [8]}
    settings |= {"compression": None, "format": "mds", "hashes": [], "size_limit": None}
    shards = [
        {
            **settings,
            "raw_data": {"basename": f"shard.{at:05}.mds", "bytes": 200 + 12 * size, "hashes": {}},
            "samples": size,
            "version": 2,
            "zip_data": None,
        }
        for at, size in enumerate(shard_sizes)
    ]
    os.makedirs(folder)
    Path(folder, "index.json").write_text(json.dumps({"shards": shards, "version": 2}))
    return str(folder)


def ids(samples):
    """The ids in some samples, once each is seen to be whole."""
    samples = list(samples)
    assert samples == [sample(it["id"]) for it in samples]
    return [it["id"] for it in samples]


def joined(lists):
    return [item for items in lists for item in items]


def batch_ids(loader):
    return [number for batch in loader for number in batch["id"].tolist()]


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def size_on_disk(folder):
    """The bytes of the files that are there from before this call to its end. Files come and go
    meanwhile, and a plain sum could count both one that went and the one that took its room."""

    def look():
        sizes = {}
        for file in os.scandir(folder):
            with contextlib.suppress(FileNotFoundError):
                stat = file.stat()
                sizes[file.name, stat.st_ino, stat.st_mtime_ns] = stat.st_size
        return sizes

    before = look()
    return sum(size for file, size in look().items() if file in before)


def our_threads():
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        try:
            names.append(path.read_text().strip())
        except OSError:
            continue
    return [name for name in names if name in ("mds-gather", "mds-prefetch")]


def wait_until(is_true):
    deadline = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


#: Each leads a process group, which is killed when its test ends.
STARTED = []


def start_python(code, *args, env=None, launcher=(), **options):
    """Starts a process that can import this module."""
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **(env or {})}
    command = [*launcher, sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    STARTED.append(subprocess.Popen(command, env=environment, start_new_session=True, **options))
    return STARTED[-1]


def result_of(process):
    """What a process printed as JSON, once it has succeeded."""
    try:
        out, errors = process.communicate()
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return json.loads(out)


#: Begins a script that does without torch, and so starts in a fraction of a second.
WITHOUT_TORCH = """
import json, os, sys
sys.modules["torch"] = None
from mds_streaming import MDSWriter, Stream, StreamingDataset
from support import *
"""


def start_light(code, *args, **options):
    return start_python(WITHOUT_TORCH + textwrap.dedent(code), *args, **options)


def installed(name):
    """The folder of a package that `make test` keeps out of the main environment."""
    return os.path.join(os.environ["MDS_TEST_PACKAGES"], name)


def hub_tokenizer(model):
    """The path of a tokenizer.json that `make test` has fetched."""
    (path,) = Path(installed("hub"), f"models--{model.replace('/', '--')}").glob("snap*/*/*.json")
    return str(path)


def save_tokenizer(folder):
    """A tokenizer of a few words, which `AutoTokenizer` can load from that folder."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2, "end": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(folder)


def shown_on_a_terminal(command, **options):
    """Its standard error. That is read meanwhile, since a full terminal would block the command."""
    (ours, theirs), shown = pty.openpty(), b""
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=environment, **options) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while more := screen.read(4096):
                shown += more
    assert process.returncode == 0, shown
    return shown


def build_shim(folder):
    """Compiles shim.c into a folder, and gives the environment that loads it into a process."""
    library, source = folder / ".shim.so", Path(__file__).with_name("shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return {"LD_PRELOAD": str(library)}
