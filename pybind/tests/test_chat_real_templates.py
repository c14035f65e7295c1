"""Labels for each template that TRL carries. Its twin with generation tags is the oracle."""

import functools
import re
from itertools import groupby
from pathlib import Path

import pytest
from jinja2 import TemplateError
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from documents import open_rank, unpadded, write
from mds_streaming import Pad
from mds_streaming.transforms import Chat
from support import installed

pytestmark = pytest.mark.integration

FOLDER = Path(installed("trl"), "trl/chat_templates")
#: Fixes the dates that templates print, which might change between two renderings.
CLOCK = "{%- macro strftime_now(format) %}2025-05-01{% endmacro -%}"
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}}
FUNCTION = {"name": "weather", "description": "OTHER tells it", "parameters": CITY}
TOOLS = [{"type": "function", "function": FUNCTION}]
MARKER = r"<[^<>\s]+>|\[[^\[\]\s]+\]"


def user(text):
    return {"role": "user", "content": f"OTHER {text}"}


def answer(text, **more):
    return {"role": "assistant", "content": f"OWN {text}", **more}


def call(*cities, spell=dict, **more):
    calls = [
        {
            "id": f"id_of_{city}",
            "type": "function",
            "function": {"name": "weather", "arguments": spell({"city": f"OWN {city}"})},
        }
        for city in cities
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls, **more}


def result(city):
    return {"role": "tool", "name": "weather", "tool_call_id": f"id_of_{city}", "content": "OTHER"}


def in_parts(messages):
    return [it | {"content": [{"type": "text", "text": it["content"]}]} for it in messages]


SYSTEM = {"role": "system", "content": "OTHER rules"}
TALKS = [
    [user("hi"), answer("hello")],
    [SYSTEM, user("où?"), answer("ici\n"), user("sure?"), answer("<b>yes</b>"), user("thanks")],
    [answer("welcome"), user("hi"), answer("hello")],
    [user("a"), answer("b"), answer("c"), user("d"), user("e"), answer("f")],
    [user("a"), answer("b", thinking="OWN why"), user("c"), answer("d", reasoning="OWN so")],
    [user("a"), answer("b") | {"content": "<think>\nOWN why\n</think>\n\nOWN b"}],
    [user("rain?"), call("Rom")],
    [user("rain?"), call("Rom"), result("Rom"), answer("no"), user("snow?"), answer("never")],
    [user("rain?"), call("Rom", spell=str), result("Rom"), answer("no")],
    [user("rain?"), call("Rom") | {"content": None}, result("Rom"), answer("no")],
    [SYSTEM, user("a"), call("Rom", "Ulm", content="OWN wait"), result("Rom"), result("Ulm")],
    [
        user("rain?"),
        call("Rom", reasoning_content="OWN ask"),
        result("Rom"),
        call("Ulm", content="OWN again"),
        result("Ulm"),
        answer("no", reasoning_content="OWN dry"),
    ],
]
TALKS += [in_parts(TALKS[number]) for number in [0, 1, 7]]


@functools.cache
def bytewise():
    """With a token for each byte, a mask shows in the text."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def source(name):
    return CLOCK + (FOLDER / f"{name}.jinja").read_text()


def tools_for(messages):
    return TOOLS if any("tool_calls" in message for message in messages) else None


def by_transformers(template, messages, **options):
    """`None` where the template doesn't take the conversation."""
    try:
        return bytewise().apply_chat_template(
            messages, tools_for(messages), chat_template=template, return_dict=True, **options
        )
    except (TemplateError, TypeError):
        return None


def by_us(folder, template, talks, **options):
    rows = [{"messages": messages, "tools": tools_for(messages)} for messages in talks]
    dataset = open_rank(write(folder, {"messages": "json", "tools": "json"}, rows), len(rows))
    chat = Chat(bytewise(), template, tools="tools", **options)
    batches = list(dataset.batches(transforms={"messages": chat}, pad={"input_ids": Pad()}))
    return zip(unpadded(batches), unpadded(batches, "labels"), strict=True)


def stretches(ids, mask):
    """The text of each run of tokens that the mask has."""
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: bool(pair[1]))
    return [bytewise().decode([it for it, _ in run]) for is_set, run in runs if is_set]


def twin_of(name):
    names = [f"{it}_training" for it in [name, re.sub(r"_v\d+$", "", name)]]
    return next((source(it) for it in names if (FOLDER / f"{it}.jinja").exists()), None)


#: Their own tags have the reasoning that their twins leave out, and a template's tags always hold.
TAGGED_OTHERWISE = ["laguna", "laguna_v2"]
#: What may open a turn: markers, the role's name, and the name of Gemma's channel.
OPENING = re.compile(rf"(\s|{MARKER}|assistant|(?<=<\|channel>)thought)*")
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))


def test_the_templates_are_found_and_most_have_a_twin():
    assert len(NAMES) > 200 and sum(twin_of(name) is not None for name in NAMES) > 100


@pytest.mark.parametrize("name", NAMES)
def test_each_answer_is_trained_on_through_its_stop_and_nothing_else_is(tmp_path, name):
    template, twin = source(name), twin_of(name)
    taken = [(talk, theirs) for talk in TALKS if (theirs := by_transformers(template, talk))]
    ours = by_us(tmp_path, template, [talk for talk, _ in taken])
    for (talk, theirs), (ids, labels) in zip(taken, ours, strict=True):
        expected = bytewise().decode(theirs["input_ids"])
        if name.startswith("glm") and "training" not in name and talk[-1]["role"] == "assistant":
            expected += "<|observation|>" if "tool_calls" in talk[-1] else "<|user|>"
        assert bytewise().decode(ids) == expected

        mask = [label != -100 for label in labels]
        trained = stretches(ids, mask)
        assert trained and not any("OTHER" in text for text in trained)
        # DiffusionGemma goes straight on from the text "again" to the next part of its turn.
        assert all(re.search(rf"({MARKER})\s*$|again$", text) for text in trained)
        ignored = "".join(stretches(ids, [not it for it in mask]))
        assert not re.search("OWN (?!why|so|ask|dry|welcome)", ignored)

        marked = twin and by_transformers(twin, talk, return_assistant_tokens_mask=True)
        if marked and marked["input_ids"] == ids and name not in TAGGED_OTHERWISE:
            differs = [a != bool(b) for a, b in zip(mask, marked["assistant_masks"], strict=True)]
            assert all(OPENING.fullmatch(text) for text in stretches(ids, differs))
            for is_in_twin, places in groupby(
                range(len(ids)), marked["assistant_masks"].__getitem__
            ):
                backwards = reversed(list(places)) if is_in_twin else []
                stop = next((at for at in backwards if bytewise().decode(ids[at]).strip()), None)
                assert stop is None or mask[stop]


@pytest.mark.parametrize("name", [name for name in NAMES if "training" not in name])
def test_single_answers_can_be_chosen_and_prompts_are_those_of_transformers(tmp_path, name):
    template = source(name)
    talk = [user("a"), answer("one"), user("b"), answer("two"), user("c"), answer("three")]
    if not by_transformers(template, talk) or name.startswith(("idefics", "llava", "smolvlm")):
        talk = in_parts(talk)
    weighted = [*talk[:3], talk[3] | {"weight": 0}, *talk[4:]]
    for train_on, expected in [("assistant", ["one", "three"]), ("last", ["three"])]:
        ((ids, labels),) = by_us(tmp_path / train_on, template, [weighted], train_on=train_on)
        trained = "".join(stretches(ids, [label != -100 for label in labels]))
        assert re.findall(r"OWN (\w+)", trained) == expected

    dataset = open_rank(write(tmp_path / "prompt", {"messages": "json"}, [{"messages": talk[:5]}]))
    chat = Chat(bytewise(), template, add_generation_prompt=True)
    (batch,) = dataset.batches(transforms={"messages": chat})
    theirs = by_transformers(template, talk[:5], add_generation_prompt=True)
    assert batch["input_ids"].tolist() == [theirs["input_ids"]]
