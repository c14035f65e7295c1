"""Conversations, with `apply_chat_template` as the oracle: at load time, and in `mds convert`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chat_templates import GEMMA, LLAMA, MARKED, MISTRAL, PHI, QWEN, tokenizer_with
from command import lines
from documents import gpt2, open_rank, unpadded, write
from mds_streaming import Pack, Pad, StreamingDataset
from mds_streaming.transforms import Chat


def said(*turns):
    return [
        {"role": role, "content": text} for role, text in zip(turns[::2], turns[1::2], strict=True)
    ]


SHORT = said("user", "Hi", "assistant", "Hello.")
LONG = said(
    "user",
    " Où? 中文 ",
    "assistant",
    "<think>a</think>\nIci 🙂",
    "user",
    "Sure?",
    "assistant",
    "Yes",
)
SYSTEM = said("system", "Be brief.") + LONG
CALL = {
    "function": {
        "name": "weather",
        "arguments": {"city": "Zürich <b>", "days": 2.0, "metric": True},
    }
}
CALLING = [
    *said("user", "Rain?"),
    {"role": "assistant", "tool_calls": [CALL]},
    *said("tool", "0", "assistant", "No"),
]
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "parameters": {"z": None, "a": [1e-7, "é"]}},
    }
]
IN_TWO_BLOCKS = MARKED.replace(
    "<|im_end|>{% endgeneration", "{% endgeneration %}{% generation %}<|im_end|>{% endgeneration"
)
PAD = {"input_ids": Pad()}


def ids_by(tokenizer, *arguments, **options):
    return tokenizer.apply_chat_template(*arguments, return_dict=False, **options)


def conversations(tmp_path, rows):
    return write(tmp_path / "chats", dict.fromkeys(rows[0], "json"), rows)


def read(folder, transform, key="messages"):
    """Each conversation's ids and labels."""
    batches = list(open_rank(folder).batches(transforms={key: transform}, pad=PAD))
    return unpadded(batches), unpadded(batches, "labels")


def trained_text(tokenizer, labels):
    """The text of each stretch that has labels."""
    stretches = np.split(labels, np.flatnonzero(np.diff(np.equal(labels, -100))) + 1)
    return [tokenizer.decode(ids) for ids in stretches if ids[0] != -100]


@pytest.mark.parametrize("template", [LLAMA, QWEN, MISTRAL, GEMMA, MARKED], ids=range(5))
def test_the_ids_are_those_of_transformers_tools_included(tmp_path, mds, template):
    rows = [{"messages": messages, "tools": None} for messages in [SHORT, LONG]]
    rows += [{"messages": SYSTEM, "tools": None}] * (template != GEMMA)
    rows += [{"messages": CALLING, "tools": TOOLS}] * (template != MARKED)
    tokenizer = tokenizer_with(template)
    expected = [ids_by(tokenizer, row["messages"], row["tools"]) for row in rows]
    tokenizer.save_pretrained(tmp_path / "model")
    folder = conversations(tmp_path, rows)
    ids, labels = read(folder, Chat(tokenizer, tools="tools"))
    assert ids == expected
    assert read(folder, Chat(tmp_path / "model", tools="tools")) == (ids, labels)

    mds.put("in.jsonl", lines(rows))
    converted = mds.convert("in.jsonl --tokenizer model --chat --tools-column tools")
    assert converted == [
        {"labels": own, "tokens": tokens} for tokens, own in zip(ids, labels, strict=True)
    ]


@pytest.mark.parametrize(
    ("template", "messages", "trained"),
    [
        (LLAMA, SYSTEM, ["<think>a</think>\nIci 🙂<|eot_id|>", "Yes<|eot_id|>"]),
        (QWEN, SYSTEM, ["Ici 🙂<|im_end|>\n", "Yes<|im_end|>\n"]),
        (MISTRAL, SYSTEM, [" <think>a</think>\nIci 🙂</s>", " Yes</s>"]),
        (GEMMA, LONG, ["<think>a</think>\nIci 🙂<end_of_turn>\n", "Yes<end_of_turn>\n"]),
        (PHI, LONG, ["<think>a</think>\nIci 🙂<|end|>\n", "Yes<|end|>\n<|endoftext|>"]),
        (IN_TWO_BLOCKS, LONG, ["<think>a</think>\nIci 🙂<|im_end|>", "Yes<|im_end|>"]),
        (MARKED, SYSTEM, ["<think>a</think>\nIci 🙂<|im_end|>", "Yes<|im_end|>"]),
        (
            QWEN,
            CALLING,
            [
                'WEATHER{"city": "Zürich <b>", "days": 2.0, "metric": true}<|im_end|>\n',
                "No<|im_end|>\n",
            ],
        ),
    ],
    ids=range(8),
)
def test_just_the_assistants_turns_are_trained_on(tmp_path, template, messages, trained):
    tokenizer = tokenizer_with(template)
    folder = conversations(tmp_path, [{"messages": messages}])
    whole = tokenizer.apply_chat_template(messages, tokenize=False)
    for train_on, expected in [("assistant", trained), ("last", trained[-1:]), ("all", [whole])]:
        _, (labels,) = read(folder, Chat(tokenizer, train_on=train_on))
        assert trained_text(tokenizer, labels) == expected


def test_generation_blocks_give_the_mask_of_transformers(tmp_path):
    tokenizer = tokenizer_with(MARKED)
    oracle = tokenizer.apply_chat_template(
        SYSTEM, return_dict=True, return_assistant_tokens_mask=True
    )
    _, (labels,) = read(conversations(tmp_path, [{"messages": SYSTEM}]), Chat(tokenizer))
    assert [int(label != -100) for label in labels] == oracle["assistant_masks"]


def test_tools_that_the_prompt_would_lack_are_refused_unless_they_are_left_out(tmp_path, mds):
    tokenizer = tokenizer_with(LLAMA)
    rows = [{"messages": SHORT, "tools": None}, {"messages": CALLING, "tools": TOOLS}]
    without = [ids_by(tokenizer, row["messages"]) for row in rows]
    folder = conversations(tmp_path, rows)
    options = {"transforms": {"messages": Chat(tokenizer)}, "pad": PAD}
    for more in [{}, {"on_error": "skip"}]:
        with pytest.raises(ValueError, match='give Chat `tools="tools"`'):
            list(open_rank(folder).batches(**options, **more))
    assert unpadded(list(open_rank(folder).batches(columns=["messages"], **options))) == without
    assert read(conversations(tmp_path / "none", rows[:1]), Chat(tokenizer))[0] == without[:1]

    tokenizer.save_pretrained(tmp_path / "model")
    mds.put("in.jsonl", lines(rows))
    table = pa.Table.from_pylist([{"messages": SHORT, "tools": [{"name": "weather"}]}])
    pq.write_table(table, tmp_path / "in.parquet")
    for source in ["in.jsonl", "in.jsonl --concat-tokens 8", "in.parquet --concat-tokens 8"]:
        assert "pass --tools-column tools" in mds.refusal(f"{source} --tokenizer model --chat")
    converted = mds.convert("in.jsonl --tokenizer model --chat --select messages")
    assert [row["tokens"] for row in converted] == without


def test_a_prompt_and_an_answer_are_joined_and_only_the_answer_is_trained_on(tmp_path):
    tokenizer = tokenizer_with(None)
    folder = conversations(tmp_path, [{"prompt": LONG[:3], "chosen": LONG[3:]}])
    transform = Chat(tokenizer, LLAMA, tools=TOOLS)
    (ids,), (labels,) = read(folder, transform, ("prompt", "chosen"))
    assert ids == ids_by(tokenizer, LONG, TOOLS, chat_template=LLAMA)
    assert trained_text(tokenizer, labels) == ["Yes<|eot_id|>"]
    with pytest.raises(ValueError, match="no chat template"):
        Chat(tokenizer)


def test_string_methods_are_pythons_and_an_unknown_one_is_never_skipped(tmp_path):
    calls = ["rsplit(' ', 1)", "rsplit(' ')", "partition('é')", "rpartition('?')", "split()"]
    calls = [f"{call} | join('+')" for call in calls]
    calls += [
        "title()",
        "find('b')",
        "rindex('b')",
        "rfind('?')",
        "removeprefix('it')",
        "count('b')",
    ]
    template = "".join(f"{{{{ messages[0].content.{call} }}}};" for call in calls)
    tokenizer = tokenizer_with(template + "{{ additional_special_tokens | length }}")
    messages = said("user", "it's é  b-B b")
    folder = conversations(tmp_path, [{"messages": messages}])
    (ids,), _ = read(folder, Chat(tokenizer, train_on="all"))
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(messages, tokenize=False)
    chain = {"messages": Chat(tokenizer, "{{ messages[0].content.zfill(9) }}", train_on="all")}
    with pytest.raises(ValueError, match=r"can't be used.*zfill"):
        list(open_rank(folder).batches(transforms=chain, on_error="skip"))


def test_a_state_is_refused_once_a_special_token_of_the_template_has_changed(tmp_path):
    tokenizer = tokenizer_with(LLAMA)
    dataset = open_rank(conversations(tmp_path, [{"messages": LONG}] * 9), 1)
    next(dataset.batches(transforms={"messages": Chat(tokenizer)}, pack=Pack(64), steps=5))
    tokenizer.bos_token = "</s>"
    with pytest.raises(ValueError, match="rows were made by"):
        dataset.batches(transforms={"messages": Chat(tokenizer)}, pack=Pack(64), steps=5)


def test_a_function_may_make_the_messages(tmp_path):
    tokenizer = tokenizer_with(QWEN)
    folder = write(tmp_path / "pairs", {"q": "str", "a": "str"}, [{"q": "Hi", "a": "Hello."}])
    chain = [
        lambda question, answer: said("user", question, "assistant", answer),
        Chat(tokenizer, max_length=12),
    ]
    assert read(folder, chain, ("q", "a"))[0] == [ids_by(tokenizer, SHORT)[:12]]


def test_a_conversation_that_the_template_refuses_is_named_or_skipped(tmp_path, mds):
    rows = [{"messages": messages} for messages in [SHORT, SYSTEM, "no list", SHORT[:1], LONG]]
    folder, tokenizer = conversations(tmp_path, rows), tokenizer_with(GEMMA)
    options = {"transforms": {"messages": Chat(tokenizer)}, "pack": Pack(64, method="best_fit")}
    with pytest.raises(ValueError, match=r"sample id 1.*no system prompt"):
        list(open_rank(folder, 1).batches(**options))
    dataset = open_rank(folder, 1)
    labels = np.concatenate(
        [batch["labels"][0] for batch in dataset.batches(**options, on_error="skip")]
    )
    assert len(trained_text(tokenizer, labels)) == 3 and dataset.stats()["skipped_samples"] == 3

    tokenizer.save_pretrained(tmp_path / "model")
    mds.put("in.jsonl", lines(rows))
    assert (
        "line 2" in mds.refusal("in.jsonl --tokenizer model --chat")
        and "no system prompt" in mds.told
    )


def test_convert_packs_conversations_and_ready_ids_alike(tmp_path, mds):
    tokenizer_with(None).save_pretrained(tmp_path / "model")
    mds.put("chat.jinja", "\ufeff" + QWEN.replace("\n", "\r\n"))
    mds.put("in.jsonl", lines({"talk": messages, "n": 1} for messages in [SHORT, LONG, SYSTEM] * 5))
    chat = "in.jsonl --tokenizer model --chat --chat-template chat.jinja"
    chat += " --text-column talk --train-on all"
    whole = mds.convert(chat)
    assert whole[0]["tokens"] == whole[0]["labels"] == ids_by(tokenizer_with(QWEN), SHORT)
    (tmp_path / "out").rename(tmp_path / "whole")
    tokens = [token for row in whole for token in row["tokens"]]
    labels = [label for row in whole for label in [-100, *row["labels"][1:]]]
    expected = [
        {"labels": labels[at : at + 16], "tokens": tokens[at : at + 16]}
        for at in range(0, len(tokens) - 15, 16)
    ]
    packing = "--concat-tokens 16 --token-type uint16"
    assert mds.convert(f"{chat} {packing}") == expected
    assert mds.report["columns"] == {"labels": "ndarray:int32", "tokens": "ndarray:uint16"}

    mds.put("ids.jsonl", lines(whole))
    for ready in ["whole", "ids.jsonl"]:
        assert (
            mds.convert(f"{ready} --ids-column tokens --labels-column labels {packing}") == expected
        )
        assert mds.convert(f"{ready} --ids-column tokens {packing}") == [
            {"tokens": row["tokens"]} for row in expected
        ]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"ids": [1, 70000], "mask": [1, 1]}, "70000"),
        ({"ids": [1, 2], "mask": [1]}, "2 ids, but 1 labels"),
        ({"ids": [[1], [2]], "mask": [1, 1]}, "no plain list"),
        ({"ids": "one", "mask": [1]}, "no list of integers"),
    ],
)
def test_ready_ids_that_cannot_be_stored_are_named(mds, record, cause):
    mds.put("in.jsonl", lines([{"ids": [1], "mask": [1]}, record]))
    told = mds.refusal("in.jsonl --ids-column ids --labels-column mask --token-type uint16")
    assert "line 2" in told and cause in told


def test_a_files_name_is_no_template(tmp_path):
    folder = write(tmp_path, {"messages": "json"}, [{"messages": []}])
    with pytest.raises(ValueError, match="not its file's name"):
        open_rank(folder).batches(transforms={"messages": Chat(gpt2(), "chat.jinja")})


def test_parquets_padding_is_absent_at_any_depth_and_a_real_null_stays(tmp_path, mds):
    def sample(name, **arguments):
        call = {"function": {"name": name, "arguments": arguments}}
        properties = {key: {"type": "string"} for key in arguments}
        return {
            "messages": [*said("user", "Do"), {"role": "assistant", "tool_calls": [call]}],
            "tools": [{"function": {"name": name, "parameters": {"properties": properties}}}],
        }

    rows, tokenizer = (
        [sample("weather", city="Ulm"), sample("time", zone="UTC")],
        tokenizer_with(LLAMA),
    )
    expected = [ids_by(tokenizer, row["messages"], row["tools"]) for row in rows]
    (tmp_path / "table").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "table/a.parquet")
    in_place = StreamingDataset(local=str(tmp_path / "table"), format="parquet", batch_size=2)
    chain = {"messages": Chat(tokenizer, tools="tools")}
    assert unpadded(list(in_place.batches(transforms=chain, pad=PAD))) == expected
    tokenizer.save_pretrained(tmp_path / "model")
    converted = mds.convert("table --tokenizer model --chat --tools-column tools")
    assert [row["tokens"] for row in converted] == expected

    real = sample("weather", city=None)
    ids, _ = read(conversations(tmp_path, [real]), chain["messages"])
    assert ids == [ids_by(tokenizer, real["messages"], real["tools"])]
    assert '"city": null' in tokenizer.decode(ids[0])


def test_convert_takes_sharegpt_and_counts_what_has_nothing_to_learn(tmp_path, mds):
    tokenizer = tokenizer_with(QWEN)
    tokenizer.save_pretrained(tmp_path / "model")
    shared = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello."}]
    talks = [shared[:1], shared, [shared[0], shared[1] | {"weight": 0}]]
    mds.put("in.jsonl", lines({"messages": talk} for talk in talks))
    (row,) = mds.convert("in.jsonl --tokenizer model --chat --strict")
    assert row["tokens"] == ids_by(tokenizer, SHORT) and mds.report["dropped"]["empty"] == 2
    assert trained_text(tokenizer, row["labels"]) == ["Hello.<|im_end|>\n"]


def test_a_generation_prompt_has_no_labels_and_is_never_cut(tmp_path):
    tokenizer = tokenizer_with(QWEN)
    dataset = open_rank(conversations(tmp_path, [{"prompt": LONG[:3]}]))
    expected = ids_by(tokenizer, LONG[:3], add_generation_prompt=True)

    def batch(**options):
        chat = Chat(tokenizer, add_generation_prompt=True, **options)
        return next(dataset.batches(transforms={"prompt": chat}))

    made = batch(max_length=len(expected))
    assert made["input_ids"].tolist() == [expected] and "labels" not in made
    with pytest.raises(ValueError, match="take its generation prompt away"):
        batch(max_length=len(expected) - 1)
    with pytest.raises(ValueError, match="`train_on` can't be set"):
        batch(train_on="last")
    with pytest.raises(ValueError, match="can't set `add_generation_prompt`"):
        Chat(tokenizer, variables={"add_generation_prompt": True})


def test_a_template_whose_turns_cannot_be_proved_is_refused_at_once(tmp_path, mds):
    tokenizer = tokenizer_with("{{ messages | map(attribute='content') | join(eos_token) }}")
    with pytest.raises(ValueError, match=r"Put \{% generation %\}"):
        Chat(tokenizer)
    tokenizer.save_pretrained(tmp_path / "model")
    mds.put("in.jsonl", lines([{"messages": SHORT}]))
    assert "Put {% generation %}" in mds.refusal("in.jsonl --tokenizer model --chat")
