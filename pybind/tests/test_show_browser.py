"""The pages of `mds show` in Chromium."""

import io
import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from documents import gpt2, open_rank, write
from mds_streaming import Pack
from mds_streaming import transforms as T
from pictures import saved, scene, video_of

pytestmark = pytest.mark.integration

TEMPLATE = """
{%- for turn in messages %}{{ turn.role }}:{{ " " + turn.content }}<|endoftext|>{% endfor %}
{%- if add_generation_prompt %}assistant:{% endif %}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    # No name resolves, so Chromium's own services reach nothing.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture
def visit(browser, tmp_path):
    def visit(markup, **options):
        (path := tmp_path / "visited.html").write_text(markup)
        page = browser.new_page(viewport={"width": 1200, "height": 800}, **options)
        page.goto(path.as_uri())
        return page

    return visit


def shown(mds, line):
    mds(f"show {line} --html page.html")
    return (mds.folder / "page.html").read_text()


@pytest.mark.parametrize("has_policy", [True, False], ids=["as it is", "without its policy"])
def test_nothing_in_a_sample_acts(mds, visit, served, has_policy):
    script = f"fetch('{served.url}/script')"
    text = f"</div></title>'\"><img id=own src={served.url}/img><script>{script}</script>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" id="own" onload="{script}"/>'
    sample = {"text": text, text: 1, "image": svg.encode()}
    sample["messages"] = [{"role": "<i id=own>", "content": text, text: text}]
    columns = {"text": "str", text: "int", "image": "bytes", "messages": "json"}
    write(mds.folder / "data", columns, [sample])
    job = {"streams": {"<i id=own>": {"local": "data"}}, "tokenize": {"tokenizer": gpt2()}}
    markup = shown(mds, f"--config {mds.put('job.json', json.dumps(job))}")
    page = visit(markup, bypass_csp=not has_policy)
    page.wait_for_load_state("networkidle")
    assert not served.requests and page.locator("#own, script, svg, img").count() == 0
    seen = page.inner_text("body")
    assert seen.count(text) >= 5 and svg in seen


SOUNDS = {"flac": "flac", "wav": "pcm_s16le", "ogg": "libopus", "ipod": "aac", "mp3": "mp3"}
VIDEOS = {"webm": "libvpx", "mp4": "libx264", "mov": "libx264", "matroska": "libx264"}


def sound_of(format, codec):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.int16), "s16", "mono")
    frame.sample_rate = 48_000
    with av.open(file := io.BytesIO(), "w", format=format) as container:
        stream = container.add_stream(codec, rate=48_000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def test_sound_and_video_play(mds, visit):
    frames = [scene(48, 64, seed) for seed in range(4)]
    files = {kind[0]: sound_of(*kind) for kind in SOUNDS.items()}
    files |= {kind[0]: video_of(frames, *kind) for kind in VIDEOS.items()}
    columns = dict.fromkeys(files, "bytes") | {"wave": "ndarray:float32", "sampling_rate": "int"}
    sample = files | {"wave": np.zeros(4000, np.float32), "sampling_rate": 8000}
    write(mds.folder / "data", columns, [sample])
    play = """async (all) => Promise.all(all.map(async (own) => {
        own.muted = true;
        await own.play();
        await new Promise((done) => own.onended = done);
        return own.currentTime;
    }))"""
    seconds = visit(shown(mds, "data")).locator("audio, video").evaluate_all(play)
    assert seconds == pytest.approx([0.5] * 10, abs=0.1)


def test_images_and_masks_appear_as_stored_and_as_made(mds, visit):
    mask = Image.fromarray(np.arange(90 * 120).reshape(90, 120).astype(np.uint8) // 100)
    sample = {"photo": saved(scene(90, 120)), "classes": saved(mask, "PNG")}
    write(mds.folder / "data", dict.fromkeys(sample, "bytes"), [sample] * 2)
    chain = [{"Decode": {"masks": ["classes"]}}, {"RandomResizedCrop": {"size": 64}}]
    chain.append({"Normalize": {"mean": 0.5, "std": 0.5}})
    job = {"local": "data", "batch_size": 1, "transforms": {"photo, classes": chain}}
    page = visit(shown(mds, f"--config {mds.put('job.json', json.dumps(job))} --step 1"))
    for side, width in [(".stored", 120), (".made", 64)]:
        widths = page.locator(f"{side} img").evaluate_all("all => all.map(it => it.naturalWidth)")
        assert widths == [width] * 3  # the photo, its mask, and one over the other
    assert page.locator(".bins").count() >= 2


def test_a_notebook_shows_chats_with_their_answers_marked(tmp_path, visit):
    turns = [{"role": "user", "content": "Two and two?"}, {"role": "assistant", "content": "Four."}]
    folder = write(tmp_path / "data", {"messages": "json"}, [{"messages": turns}] * 2)
    chat = {"messages": T.Chat(gpt2(), TEMPLATE)}
    batches = open_rank(folder, 1).batches(transforms=chat, pack=Pack(40))
    frame = visit(batches.show()._repr_html_()).frame_locator("iframe")
    assert "".join(frame.locator(".text .trained").all_inner_texts()) == " Four.<|endoftext|>" * 2
    assert frame.locator(".chat li b").all_inner_texts() == ["user", "assistant"] * 2
    colour = "own => getComputedStyle(own).backgroundColor"
    kinds = [frame.locator(f".text .{kind}").first for kind in ["trained", "untrained"]]
    assert kinds[0].evaluate(colour) != kinds[1].evaluate(colour)
    parts = frame.locator(".row .bar > span")
    widths = parts.evaluate_all("all => all.map(it => it.offsetWidth)")
    assert [round(40 * width / sum(widths)) for width in widths] == [13, 13, 14]
