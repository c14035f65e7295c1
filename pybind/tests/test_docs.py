"""Every example in the README and in docs/ runs, and every link leads somewhere."""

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

from backends import s3_client
from documents import paragraphs, write, write_texts
from mds_streaming import MDSWriter
from mds_streaming.compression import compress
from pictures import saved, scene
from servers import clusters_on_loopback
from support import STARTED, installed

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return EXAMPLE.findall((ROOT / page).read_text())


def furnish(folder, client, bucket):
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
    for name, data in local.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    client.create_bucket(Bucket=bucket)
    client.put_object(Bucket=bucket, Key="parquet/a.parquet", Body=table.getvalue())
    for path in [*folder.glob("corpus/*"), *folder.glob("texts/*"), *folder.glob("pictures/*")]:
        client.put_object(Bucket=bucket, Key=str(path.relative_to(folder)), Body=path.read_bytes())


@pytest.mark.parametrize(
    ("page", "number"), [(page, at) for page in PAGES for at in range(len(examples(page)))]
)
def test_the_example_runs(page, number, s3_on_moto, moto_url, tmp_path):
    (language, code), bucket = examples(page)[number], uuid.uuid4().hex
    furnish(tmp_path, s3_client(moto_url), bucket)
    if "--out texts" in code:
        shutil.rmtree(tmp_path / "texts")
    code = code.replace("s3://bucket", f"s3://{bucket}")
    # As a job array would.
    code = re.sub(r".*\$(SLURM_ARRAY_TASK_ID)/8.*", r"for \1 in {0..7}; do \g<0>; done", code)
    command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code]
    variables = os.environ | clusters_on_loopback(tmp_path)
    variables |= {"HF_HUB_CACHE": installed("hub"), "HF_HUB_OFFLINE": "1"}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    # The path of Ray's socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        options = {"env": variables | {"RAY_TMPDIR": short}, "cwd": tmp_path, "text": True}
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        STARTED.append(subprocess.Popen(command, start_new_session=True, **options))
        printed, _ = STARTED[-1].communicate(timeout=200)
    assert STARTED[-1].returncode == 0, printed[-3000:]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_demo_resumes():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert printed.endswith("the same batches as the unbroken run\n")


def test_the_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/reference.py"], text=True)
    assert made == (ROOT / "docs/reference.md").read_text(), "run docs/reference.py"
