"""Records a release in a new folder: what it stores, and the examples in its docs.

usage: record.py FOLDER COMMIT, with that commit installed
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet
from tokenizers import Tokenizer, models, pre_tokenizers

import files
from backends import s3_client
from checkpoints import TRAINERS
from doc_examples import EXAMPLE
from documents import numbered_tokens, write
from files import MDS, REMOTE
from forks import run_ranks
from mds_streaming import MDSWriter, StreamingDataset
from pictures import saved, scene
from runs import RUNS
from servers import keep_to_loopback, programs

HERE = Path(__file__).resolve().parent
WORDS = ["user", "assistant", "end", *"abcdefg"]


def mds(*words):
    subprocess.run([*MDS, *words], check=True, capture_output=True)


def examples_of(commit):
    """The code in a commit's pages, under each page's name."""

    def git(*words):
        return subprocess.check_output(["git", "-C", HERE.parent, *words], text=True)

    paths = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()
    parts = [f"# The examples in the docs of {commit[:7]}\n"]
    for path in (path for path in paths if path.endswith(".md")):
        blocks = [found[0] for found in EXAMPLE.finditer(git("show", f"{commit}:{path}"))]
        parts += [f"## {path}\n", *(f"{block}\n" for block in blocks)] if blocks else []
    return "\n".join(parts)


def write_data_sets():
    for name, options in [("plain", {}), ("hashed", {"compression": "zstd", "hashes": ["xxh64"]})]:
        with MDSWriter(out=name, columns={"id": "int"}, size_limit=600, **options) as writer:
            for number in range(100):
                writer.write({"id": number})

    def document(number):
        text = " ".join(WORDS[3 + (number + at * at) % 7] for at in range(number % 5 + 1))
        turns = [{"role": role, "content": text} for role in ["user", "assistant"]]
        return {"id": number, "input_ids": numbered_tokens(number), "text": text, "messages": turns}

    columns = {"id": "int", "input_ids": "ndarray:uint16", "text": "str", "messages": "json"}
    write("first", columns, map(document, range(203)))
    write("second", columns, map(document, range(300, 391)))
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "end"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save("tokenizer.json", pretty=False)


def fill_caches():
    StreamingDataset(remote=f"{REMOTE}/plain", local="cache")[0]
    list(StreamingDataset(remote=f"{REMOTE}/hashed", local="other", shared_cache="shared")[:])
    shutil.rmtree("other")


def kill(command, out, has_begun, has_ended):
    """Leaves what a command has written when it is killed halfway."""
    for _ in range(50):
        shutil.rmtree(out, ignore_errors=True)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # On a busy machine it could otherwise end before this process has looked.
        process = subprocess.Popen(["nice", "-n", "19", *MDS, *command, "--out", out], **quiet)
        while process.poll() is None and not has_begun():
            time.sleep(0.0001)
        process.kill()
        if process.wait() and not has_ended():
            return
    raise RuntimeError(f"`mds {command[0]}` always ended before it could be killed")


def kill_jobs():
    files.write_corpus()

    def has_noted_a_shard():
        with suppress(FileNotFoundError):
            return "shard.00000" in Path("killed/.mds-convert.json").read_text()

    kill(files.CONVERT, "killed", has_noted_a_shard, Path("killed/index.json").exists)
    os.remove("corpus.jsonl")

    def parts():
        return len(list(Path("killed-export").glob("part-*")))

    kill(files.EXPORT, "killed-export", parts, lambda: parts() == 3)
    if (child := os.fork()) == 0:
        files.derive_squares(
            "killed-derive", lambda ids: ids[0] and os.kill(os.getpid(), signal.SIGKILL)
        )
    os.waitpid(child, 0)
    files.derive_squares("derived", lambda _: None)


def read_in_place(client):
    """Leaves a saved index, and a cache with some of the pieces. Gives each corpus's order."""
    for folder in files.CORPORA:
        os.mkdir(folder)
    for part in range(3):
        records = [{"id": it, "text": f"sample {it}"} for it in range(part * 20, part * 20 + 20)]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), f"tables/{part}.parquet")
        Path(f"lines/{part}.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in records))
    files.upload(client, *files.CORPORA)
    mds("index", f"s3://{files.BUCKET}/lines")
    index = "lines/_mds_index.json.json"
    client.download_file(files.BUCKET, index, index)
    orders = {}
    for folder in files.CORPORA:
        batches = files.in_place(folder).batches()
        next(batches)
        orders[folder] = {"state": batches.state_dict()}
        orders[folder]["ids"] = [it for batch in batches for it in batch["id"].tolist()]
        min(Path(f"cache-of-{folder}").glob("*/shard.*")).unlink()
    return orders


def write_special_shards():
    for number in range(4):
        path = Path("photos", ["cat", "dog"][number % 2], f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(saved(scene(100 + number, 160), quality=50))
    mds("convert", "photos", "--out", "tiled", "--jpeg-tiles")
    shutil.rmtree("photos")
    options = {"compression": "zstd", "seekable": True}
    with MDSWriter(out="seekable", columns={"filler": "bytes"}, **options) as writer:
        for number in range(100):
            writer.write({"filler": files.filler(number)})


def main(folder, commit):
    examples = examples_of(commit)
    os.makedirs(folder)
    os.chdir(folder)
    Path("examples.md").write_text(examples)
    scratch = tempfile.mkdtemp()
    keep_to_loopback(os.environ, scratch)
    write_data_sets()
    fill_caches()
    kill_jobs()
    write_special_shards()
    with programs.moto(scratch) as port:
        os.environ["S3_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        os.environ.update(AWS_ACCESS_KEY_ID=programs.KEY_ID, AWS_SECRET_ACCESS_KEY=programs.SECRET)
        in_place = read_in_place(s3_client(os.environ["S3_ENDPOINT_URL"]))
    Path("results.json").write_text(json.dumps({"in_place": in_place, "crops": files.crops()}))
    for raw in Path("hashed").glob("*.mds"):
        raw.unlink()
    os.mkdir("runs")
    for name, run in RUNS.items():
        ranks = [run.stop(rank) for rank in range(run.ranks)]
        Path("runs", f"{name.replace(' ', '-')}.json").write_text(json.dumps(ranks))
    for trainer in TRAINERS:
        run_ranks(HERE / "checkpoints.py", "save", trainer)


if __name__ == "__main__":
    main(*sys.argv[1:])
