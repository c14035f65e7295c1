"""Conversations with images, and transformers' processors and tiny models for them."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import pre_tokenizers

from documents import write
from pictures import saved, scene

#: The ids below this are text.
TEXT_IDS = 257
QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
QWEN_TOKENS += ["<|image_pad|>", "<|video_pad|>"]
SMOL_TOKENS = ["<fake_token_around_image>", "<global-img>", "<image>"]
SMOL_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]


def template(image):
    """Like SmolVLM's, it prints nothing of a content that is no list."""
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
        f"{{% if part.type == 'image' %}}{image}"
        "{% elif part.type == 'video' %}<|video_pad|>{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def tokenizer(more=(), **named):
    """A token for each byte, and one for two line breaks."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"]
    own = hf.Qwen2Tokenizer({token: at for at, token in enumerate(tokens)}, [("Ċ", "Ċ")], **named)
    own.add_tokens([*QWEN_TOKENS, *more], special_tokens=True)
    return own


def qwen(family="Qwen2VL", text=None, kind=None, **settings):
    if family == "Qwen3VL":
        settings = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3} | settings
    images = hf.Qwen2VLImageProcessorPil(**{"min_pixels": 3136, "max_pixels": 12_000} | settings)
    videos = hf.Qwen3VLVideoProcessor() if family == "Qwen3VL" else hf.Qwen2VLVideoProcessor()
    text = text or template("<|vision_start|><|image_pad|><|vision_end|>")
    return (kind or getattr(hf, f"{family}Processor"))(images, tokenizer(), videos, text)


def smol(text=None, more=()):
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    images, videos = hf.SmolVLMImageProcessorPil(**sizes), hf.SmolVLMVideoProcessor()
    own = tokenizer([*SMOL_TOKENS, *more])
    return hf.SmolVLMProcessor(images, own, videos, 4, text or template("<image>"))


def gemma():
    """It puts line breaks around an image, which merge with the text's."""
    names = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    images = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    return hf.Gemma3Processor(images, tokenizer(extra_special_tokens=names), template("<boi>"), 4)


def processor_of(family):
    return {"SmolVLM": smol, "Gemma3": gemma}.get(family, lambda: qwen(family))()


def model_of(family, processor):
    torch.manual_seed(0)
    id_of = processor.tokenizer.convert_tokens_to_ids
    layers = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = layers | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16}
    # With small weights, wrong positions would hardly show.
    text |= {"vocab_size": len(processor.tokenizer), "initializer_range": 0.3}
    text |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    if family == "SmolVLM":
        vision = layers | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
        own = {"image_token_id": id_of("<image>"), "scale_factor": 2, "pad_token_id": None}
    else:
        text["rope_parameters"] = {"rope_type": "default", "mrope_section": [4, 2, 2]}
        text["rope_parameters"]["rope_theta"] = 10.0
        vision = {"depth": 1, "num_heads": 2, "hidden_size": 32}
        later = {"out_hidden_size": 32, "intermediate_size": 32}
        vision |= {
            "Qwen2VL": {"embed_dim": 32},
            "Qwen2_5_VL": later | {"fullatt_block_indexes": [0]},
            "Qwen3VL": later | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        }[family]
        own = {"image_token_id": id_of("<|image_pad|>"), "video_token_id": id_of("<|video_pad|>")}
        own["vision_start_token_id"] = id_of("<|vision_start|>")
    config = getattr(hf, f"{family}Config")(text_config=text, vision_config=vision, **own)
    return getattr(hf, f"{family}ForConditionalGeneration")(config).eval()


def turn(role, *parts):
    """`None` stands for an image."""
    content = [{"type": "text", "text": part} if part else {"type": "image"} for part in parts]
    return {"role": role, "content": content}


def sample(number):
    """It has from 0 to 3 images, in one question or in two. Each answer is `=`, and digits."""
    rng = np.random.default_rng(number)
    count = number % 4
    sizes = rng.integers(20, 160, (count, 2)).tolist()
    images = [saved(scene(*size, number), ["JPEG", "PNG"][size[0] % 2]) for size in sizes]
    messages = [turn("user", "See\n", *[None] * min(count, 2), "\nwhat?")]
    messages.append(turn("assistant", f"={number}"))
    if count == 3 or number % 3 == 0:
        messages += [turn("user", *[None] * (count == 3), "And?"), turn("assistant", f"={count}")]
    return {"messages": messages, "images": images}


def write_samples(folder, samples, images="jpeg_array"):
    return write(folder, {"messages": "json", "images": images}, samples, "200kb")


def alone(processor, own, **options):
    """What transformers makes of one conversation, with labels from `=` through its line's end."""
    images = [Image.open(io.BytesIO(file)) for file in own["images"]]
    text = processor.apply_chat_template(own["messages"], **options)
    made = dict(processor(text=[text], images=[images] if images else None, return_tensors="pt"))
    ids = made["input_ids"][0].tolist()
    start, end = processor.tokenizer.convert_tokens_to_ids(["=", "Ċ"])
    made["labels"] = torch.full_like(made["input_ids"], -100)
    for at in np.flatnonzero(np.array(ids) == start):
        answer = slice(at, ids.index(end, at) + 1)
        made["labels"][0, answer] = made["input_ids"][0, answer]
    return made


def summed_loss(model, batch):
    with torch.no_grad():
        return float(model(**batch).loss) * int((batch["labels"][:, 1:] != -100).sum())


def write_manifest(folder, count=36):
    """As LLaVA's: a record has one file's name, a list of them, or none."""
    (folder / "images").mkdir()
    records = []
    for number in range(count):
        names = [f"{number}-{at}.jpg" for at in range(number % 3)]
        for name in names:
            scene(50 + number, 120 - 2 * number, number).save(folder / "images" / name)
        question = {"from": "human", "value": "<image>\n" * len(names) + "What?"}
        record = {"id": number, "conversations": [question, {"from": "gpt", "value": f"={number}"}]}
        records.append(record | ({"image": names if names[1:] else names[0]} if names else {}))
    (folder / "llava.json").write_text(json.dumps(records))


def furnish(folder: Path, is_converted=True):
    """What the docs' examples take a reader to have."""
    write_manifest(folder)
    processor = qwen("Qwen3VL")
    processor.save_pretrained(folder / "qwen-vl")
    model_of("Qwen3VL", processor).save_pretrained(folder / "qwen-vl")
    if is_converted:
        convert = ["convert", "llava.json", "--load", "image", "--root", "images", "--out", "llava"]
        subprocess.run([sys.executable, "-m", "mds_streaming", *convert], cwd=folder, check=True)
