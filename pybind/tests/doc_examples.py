"""Running the examples of a page, in a folder and a bucket that have what they expect."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile

from backends import s3_client
from documents import paragraphs, write, write_texts
from forks import offline_hub, run_code
from mds_streaming import MDSWriter
from mds_streaming.formats.compression import compress
from pictures import saved, scene, video_of
from servers import clusters_on_loopback
from support import STARTED

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh|rust\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_CLUSTERS = re.compile(r"^(import ray|from pyspark)", re.MULTILINE)


def examples(pages, but=()):
    """Each example once, as a test's parameters. rustdoc runs those in Rust."""
    seen, found = {case.values for case in but}, []
    for page in pages:
        for at, (language, code) in enumerate(EXAMPLE.findall((ROOT / page).read_text())):
            if language in ["python", "sh"] and (language, code) not in seen:
                seen.add((language, code))
                marks = [pytest.mark.integration] if _CLUSTERS.search(code) else []
                found.append(pytest.param(language, code, marks=marks, id=f"{page}-{at}"))
    return found


def clip(frames):
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(frames) / 9), 16_000, format="FLAC")
    return file.getvalue()


def furnish(folder):
    """What the examples take a reader to have."""
    records = [{"id": it, "text": f"sample {it} " * 30} for it in range(200)]
    with MDSWriter(out=folder / "corpus", columns={"id": "int", "tokens": "ndarray:int32"}) as out:
        for number in range(512):
            out.write({"id": number, "tokens": np.arange(9, dtype=np.int32)})
    write_texts(folder / "texts", paragraphs())
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    write(
        folder / "chats",
        {"messages": "json"},
        [{"messages": turns * (1 + at % 3)} for at in range(99)],
    )
    pair = {"prompt": "Two and two is", "chosen": " four.", "rejected": " five."}
    write(folder / "pairs", dict.fromkeys(pair, "str"), [pair] * 8)
    photograph = saved(scene(60, 80))
    pictures = [{"image": photograph, "label": 0, "caption": "a scene"}] * 16
    for name in ["pictures", "wide", "tall"]:
        write(folder / name, {"image": "bytes", "label": "int", "caption": "str"}, pictures, "1mb")
    table = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), table)
    lines = compress("zstd", "\n".join(map(json.dumps, records)).encode())
    train = b"import streaming\nassert streaming.MDSWriter.__module__.startswith('mds_streaming')\n"
    local = {"raw/a.parquet": table.getvalue(), "text/a.jsonl.zst": lines, "train.py": train}
    local["photos/cat/a.jpg"] = photograph
    for at in range(30):
        local[f"captioned/{at}.jpg"] = saved(scene(48 + at % 3 * 16, 64, at))
        local[f"clips/{at}.flac"] = clip(3000 + at * 1500)
        local[f"captioned/{at}.txt"] = local[f"clips/{at}.txt"] = f"number {at}".encode()
    video = video_of([scene(48, 64, seed) for seed in range(20)])
    local |= {f"videos/{kind}/{at}.mp4": video for kind in ["run", "jump"] for at in range(4)}
    for name, data in local.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.fixture(scope="session")
def furnished(tmp_path_factory):
    furnish(folder := tmp_path_factory.mktemp("furnished"))
    return folder


def fill_bucket(client, folder):
    client.create_bucket(Bucket=(bucket := uuid.uuid4().hex))
    client.upload_file(folder / "raw/a.parquet", bucket, "parquet/a.parquet")
    for path in [*folder.glob("corpus/*"), *folder.glob("texts/*"), *folder.glob("pictures/*")]:
        client.put_object(Bucket=bucket, Key=str(path.relative_to(folder)), Body=path.read_bytes())
    return bucket


@pytest.fixture
def run_example(furnished, moto_url, aws_keys, tmp_path):
    def run(language, code):
        shutil.copytree(furnished, tmp_path, dirs_exist_ok=True)
        if "s3://bucket" in code:
            code = code.replace("s3://bucket", f"s3://{fill_bucket(s3_client(moto_url), tmp_path)}")
        if "--out texts" in code:
            shutil.rmtree(tmp_path / "texts")
        # As a job array would.
        code = re.sub(r".*\$(SLURM_ARRAY_TASK_ID)/8.*", r"for \1 in {0..7}; do \g<0>; done", code)
        variables = {"S3_ENDPOINT_URL": moto_url, **clusters_on_loopback(tmp_path), **offline_hub()}
        if language == "python" and not _CLUSTERS.search(code):
            return run_code(code, env=variables, cwd=tmp_path)
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code]
        variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # The path of Ray's socket must be short.
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
            options = {"env": os.environ | variables | {"RAY_TMPDIR": short}, "cwd": tmp_path}
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            STARTED.append(subprocess.Popen(command, start_new_session=True, **options))
            printed, _ = STARTED[-1].communicate()
        assert STARTED[-1].returncode == 0, printed[-3000:]

    return run
