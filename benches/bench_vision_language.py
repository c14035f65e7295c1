"""Conversations with photographs for Qwen-VL, beside its processor in a collate function."""

import io
import itertools
import os
import time
from contextlib import ExitStack
from statistics import median

from bench_images import TURNS, photographs
from harness import in_turns, table
from workloads import corpus

BATCH = 8
ROW = 4096
SAMPLES_IN_A_TURN = 128
ENDLESS = 10**9
TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
TOKENS += ["<|image_pad|>", "<|video_pad|>"]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BACK_ENDS = {"Pillow": "Qwen2VLImageProcessorPil", "torchvision": "Qwen2VLImageProcessor"}


def conversations():
    """Three in four have one photograph, and the others two."""
    files, text = list(photographs(is_optimized=True)), corpus()
    for at, file in enumerate(files):
        images = [file] if at % 4 else [file, files[at - 1]]
        said = text[700 * at : 700 * (at + 1)]
        question = [*[{"type": "image"}] * len(images), {"type": "text", "text": said[:100]}]
        answer = [{"type": "text", "text": said[100:]}]
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        yield {"messages": messages, "images": images}


def dataset(setup):
    from mds_streaming import MDSWriter

    folder = setup.data / "photographs-in-chats"
    if not (folder / "index.json").exists():
        columns = {"messages": "json", "images": "jpeg_array"}
        with MDSWriter(out=folder, columns=columns, exist_ok=True) as writer:
            for own in conversations():
                writer.write(own)
    return folder


def processor(vocabulary, back_end="Pillow"):
    """Qwen2.5-VL's, with GPT-2's vocabulary."""
    import transformers as hf

    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=vocabulary, pad_token="<|endoftext|>")
    tokenizer.add_tokens(TOKENS, special_tokens=True)
    images = getattr(hf, BACK_ENDS[back_end])()
    return hf.Qwen2_5_VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor(), TEMPLATE)


def ours(folder, vocabulary, is_packed):
    """Each batch's number of conversations."""
    from mds_streaming import Pack, Pad, StreamingDataset
    from mds_streaming.transforms import Chat

    stream = StreamingDataset(local=folder, batch_size=1 if is_packed else BATCH, shuffle=True)
    options = {"pack": Pack(ROW)} if is_packed else {"pad": {"input_ids": Pad()}}
    transforms = {("messages", "images"): Chat(processor(vocabulary))}
    # With more ahead, a turn would use up work that the turn before had paid for.
    for batch in stream.batches(
        transforms=transforms, threads=1, prefetch=2, steps=ENDLESS, **options
    ):
        yield int(batch["sequence_id"].max()) + 1 if is_packed else len(batch["input_ids"])


def collating(vocabulary, back_end):
    """A bare loop over files in memory, with no loader to pay for. It masks no question."""
    import torch
    from PIL import Image

    torch.set_num_threads(1)
    own = processor(vocabulary, back_end)
    samples = itertools.cycle(list(conversations()))
    while True:
        some = list(itertools.islice(samples, BATCH))
        texts = own.apply_chat_template([sample["messages"] for sample in some])
        images = [[Image.open(io.BytesIO(file)) for file in sample["images"]] for sample in some]
        batch = own(text=texts, images=images, padding=True, return_tensors="pt")
        is_text = batch["attention_mask"] > batch["mm_token_type_ids"]
        batch["labels"] = batch["input_ids"].where(is_text, -100)
        yield BATCH


def rates(_, loader, folder, vocabulary):
    """Conversations for each CPU-second, turn by turn."""
    if loader in BACK_ENDS:
        sizes = collating(vocabulary, loader)
    else:
        sizes = ours(folder, vocabulary, loader == "packed")
    while True:
        began, count = time.process_time(), 0
        while count < SAMPLES_IN_A_TURN:
            count += next(sizes)
        yield count / (time.process_time() - began)


def run(setup):
    from servers import keep_to_loopback
    from support import hub_tokenizer

    keep_to_loopback(os.environ, setup.data / "nothing")
    given = dataset(setup), hub_tokenizer("openai-community/gpt2")
    with ExitStack() as running:
        entrants = {
            loader: running.enter_context(setup.entrant("ours", rates, loader, *given))
            for loader in [*BACK_ENDS, "padded", "packed"]
        }
        turns = in_turns(entrants, 1 + TURNS)
    # The first turn warms up.
    each = {loader: median(turns[loader][1:]) for loader in entrants}
    best = max(each[loader] for loader in BACK_ENDS)
    names = {own: f"the processor on {own}" if own in BACK_ENDS else f"ours, {own}" for own in each}
    rows = [[names[own], f"{rate:,.0f}", f"{rate / best:.2f}x"] for own, rate in each.items()]
    table("Conversations a CPU-second.", ["", "rate", "ratio"], rows)
