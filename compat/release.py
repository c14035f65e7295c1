"""Records what a release promises, in `compat/release-N/`: its interface, and files that it stored.

Run it once for a new release, with that release installed: `python compat/release.py FOLDER`.
"""

import importlib
import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import mds_streaming
from mds_streaming import MDSWriter, Split, StreamingDataLoader, StreamingDataset
from mds_streaming.storage import CloudDownloader

MDS = [sys.executable, "-m", "mds_streaming"]

#: The shared cache names its files after their URL, which must be the same on every machine.
REMOTE = "released://bucket"

ORDER = {"batch_size": 4, "shuffle": True, "shuffle_block_size": 20}

#: Each kind of checkpoint, with the arguments of its data set.
KINDS = {
    "plain": {},
    "cursor": {},
    "weighted": {"epoch_size": 150},
    "per_stream": {"batching_method": "per_stream"},
    "evaluation": {"evaluation": True},
    "split": {"subset": Split("train", 0.3, seed=5)},
}

CONVERT = ["convert", "corpus.jsonl", "--size-limit", "4kb", "--compression", "zstd", "--resume"]


class Released(CloudDownloader):
    """Serves `REMOTE` from the working directory."""

    @staticmethod
    def _client_identifier():
        return "released"

    def _download_file_impl(self, remote, local, timeout):
        shutil.copy(remote.removeprefix(f"{REMOTE}/"), local)

    def clean_up(self):
        pass


def parameters_of(function):
    """Each parameter's name, kind and default. An object's default has no address."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    spelled = [str(parameter.replace(annotation=parameter.empty)) for parameter in parameters]
    is_named = [parameter.kind is parameter.KEYWORD_ONLY for parameter in parameters]
    spelled = [re.sub(r" at 0x\w+", "", text) for text in spelled]
    return [f":{text}" if named else text for text, named in zip(spelled, is_named, strict=True)]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("mds_streaming")


def python_interface():
    """Each public function, class and member, by its path. A callable's has its parameters."""
    found = {}
    modules = pkgutil.walk_packages(mds_streaming.__path__, "mds_streaming.")
    names = [module.name for module in modules if "._" not in module.name]
    for module in map(importlib.import_module, ["mds_streaming", *names]):
        exported = getattr(module, "__all__", [])
        for name in {*exported, *vars(module)}:
            value = getattr(module, name)
            is_defined_here = getattr(value, "__module__", None) == module.__name__
            if name.startswith("_") or not (is_defined_here or name in exported):
                continue
            path = f"{module.__name__}:{name}"
            found[path] = parameters_of(value) if is_defined_here else None
            bases = value.__mro__ if is_defined_here and inspect.isclass(value) else []
            for member in {member for base in filter(is_ours, bases) for member in vars(base)}:
                if not member.startswith("_"):
                    found[f"{path}.{member}"] = parameters_of(getattr(value, member, None))
    return found


def command_interface():
    """Each subcommand's flags, with their defaults."""

    def help_of(*words):
        return subprocess.run(
            [*MDS, *words, "-h"], capture_output=True, text=True, check=True
        ).stdout

    commands = re.findall(r"^  (\w+)  ", help_of().partition("Options:")[0], re.MULTILINE)
    flag = re.compile(r"^ +(?:(-\w), )?(--[\w-]+)((?:.|\n {8,}(?!-))*)", re.MULTILINE)
    found = {}
    for command in set(commands) - {"help"}:
        flags = flag.findall(help_of(command))
        found[command] = sorted(
            " ".join([*filter(None, [short]), long, *re.findall(r"\[default: .*?]", about)])
            for short, long, about in flags
        )
    return found


def open_kind(kind):
    return StreamingDataset(local="hashed", **ORDER, **KINDS[kind])


def ids_in(dataset):
    return [sample["id"] for sample in dataset]


def save_checkpoints():
    """For each kind, a state from the second epoch, and the ids that follow it."""
    saved = {}
    for kind in KINDS:
        dataset = open_kind(kind)
        dataset.set_epoch(1)
        if kind == "cursor":
            samples = iter(dataset)
            next(samples)
            state = dataset.state_dict()
        else:
            loader = StreamingDataLoader(dataset, batch_size=4)
            next(iter(loader))
            state = loader.state_dict()
        resumed = open_kind(kind)
        resumed.load_state_dict(state)
        saved[kind] = {"state": state, "ids": ids_in(resumed)}
    return saved


def write_corpus():
    """The journal knows its input by size and time, which git doesn't keep."""
    with open("corpus.jsonl", "w") as corpus:
        for number in range(3000):
            corpus.write(json.dumps({"text": f"{number // 50}" * 2, "filler": "x" * 1000}) + "\n")
    os.utime("corpus.jsonl", (1_700_000_000, 1_700_000_000))


def kill_a_conversion():
    """Leaves a conversion that was killed once its journal named a shard."""
    write_corpus()
    journal = Path("killed/.mds-convert.json")
    for _ in range(200):
        shutil.rmtree("killed", ignore_errors=True)
        command = [*MDS, *CONVERT, "--select", "text", "--out", "killed"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and not Path("killed/index.json").exists():
            if journal.exists() and "shard.00000" in journal.read_text():
                process.kill()
            time.sleep(0.0002)
        if process.wait() and not Path("killed/index.json").exists():
            return os.remove("corpus.jsonl")
    raise RuntimeError("each conversion ended before it could be killed")


def store_files():
    for name, options in [("plain", {}), ("hashed", {"compression": "zstd", "hashes": ["xxh64"]})]:
        with MDSWriter(out=name, columns={"id": "int"}, size_limit=600, **options) as writer:
            for number in range(100):
                writer.write({"id": number})
    StreamingDataset(remote=f"{REMOTE}/plain", local="cache")[0]
    ids_in(
        StreamingDataset(remote=f"{REMOTE}/hashed", local="other", shared_cache="shared", **ORDER)
    )
    Path("checkpoints.json").write_text(json.dumps(save_checkpoints()))
    shutil.rmtree("other")
    for raw in Path("hashed").glob("*.mds"):
        raw.unlink()
    kill_a_conversion()


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    python = [
        f"{json.dumps(path)}: {json.dumps(rest)}" for path, rest in python_interface().items()
    ]
    Path("python.json").write_text("{\n" + ",\n".join(sorted(python)) + "\n}\n")
    Path("command.json").write_text(json.dumps(command_interface(), indent=1, sort_keys=True))
    store_files()
