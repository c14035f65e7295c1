"""Tokenizers that are named by their folder, with `AutoTokenizer` as the oracle."""

import functools
import json
import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from command import lines
from documents import bert, gpt2, open_rank, paragraphs, unpadded, write, write_texts
from mds_streaming import Pad
from mds_streaming.transforms import Chat, Tokenize

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "<kept>"]
TEXTS = [
    "Return the Object's  12345 membe\u0301rs\n\n 中 if é",
    " a<kept>b <new> c</s>d <mask> <image>e<|endoftext|> [MASK]<extra_id_7><more>",
]
PAD = {"input_ids": Pad()}
TURNS = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"


@functools.cache
def trained(kind):
    """A file that is unlike what any class of transformers would build."""
    options = {"vocab_size": 400, "special_tokens": SPECIAL, "show_progress": False}
    model, trainer = {
        "bytes": (models.BPE(), trainers.BpeTrainer(**options)),
        "pieces": (models.BPE(), trainers.BpeTrainer(**options)),
        "words": (models.WordPiece(), trainers.WordPieceTrainer(**options)),
        "unigram": (models.Unigram(), trainers.UnigramTrainer(**options, unk_token="<unk>")),
    }[kind]
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = {
        "bytes": pre_tokenizers.ByteLevel(),
        "words": pre_tokenizers.Whitespace(),
    }.get(kind, pre_tokenizers.Metaspace())
    tokenizer.train_from_iterator([*paragraphs(40), TEXTS[0]], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer.to_str()


def model(folder, kind, files):
    for name, content in {"tokenizer.json": trained(kind), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def of_class(name, **settings):
    return {"tokenizer_config.json": {"tokenizer_class": name, **settings}}


def ids(tmp_path, tokenizer):
    dataset = open_rank(write_texts(tmp_path / "texts", TEXTS))
    return unpadded(list(dataset.batches(transforms={"text": Tokenize(tokenizer)}, pad=PAD)))


GENERIC = "PreTrainedTokenizerFast"
LISTED = {
    "400": {"content": "<new>", "lstrip": True, "normalized": False, "special": True},
    "2": {"content": "</s>", "rstrip": True, "normalized": False, "special": True},
}
FOLDERS = [
    ("bytes", of_class(GENERIC, added_tokens_decoder=LISTED, add_eos_token=True, eos_token="</s>")),
    ("bytes", of_class(GENERIC, mask_token="<mask>", additional_special_tokens=["<more>"])),
    ("bytes", of_class("TokenizersBackend", extra_special_tokens={"image_token": "<image>"})),
    ("bytes", of_class(GENERIC) | {"added_tokens.json": {"<new>": 400}}),
    (
        "bytes",
        of_class(GENERIC) | {"special_tokens_map.json": {"mask_token": {"content": "<mask>"}}},
    ),
    ("bytes", {"config.json": {"model_type": "gpt2"}}),
    ("bytes", of_class("GPT2Tokenizer", add_prefix_space=True, added_tokens_decoder=LISTED)),
    ("bytes", of_class("GPT2Tokenizer") | {"config.json": {"model_type": "olmo2"}}),
    ("bytes", of_class("LlamaTokenizerFast")),
    ("bytes", of_class("LlamaTokenizerFast") | {"config.json": {"model_type": "qwen2"}}),
    *(
        ("bytes", of_class(f"{name}Tokenizer"))
        for name in ["GPTNeoX", "Qwen2", "Qwen3_5", "Cohere", "Roberta", "Bart"]
    ),
    ("pieces", of_class("LlamaTokenizer")),
    ("pieces", of_class("LlamaTokenizer", legacy=True, add_bos_token=False)),
    ("pieces", of_class("LlamaTokenizer", add_prefix_space=False)),
    ("pieces", of_class("LlamaTokenizer") | {"config.json": {"model_type": "mistral"}}),
    ("pieces", of_class("GemmaTokenizer")),
    ("words", of_class("BertTokenizer", do_lower_case=False)),
    ("words", of_class("DistilBertTokenizer", strip_accents=False, tokenize_chinese_chars=False)),
    ("words", of_class("MPNetTokenizer")),
    ("unigram", of_class("T5Tokenizer")),
    ("unigram", of_class("XLMRobertaTokenizer")),
]


@pytest.mark.parametrize(("kind", "files"), FOLDERS, ids=range(len(FOLDERS)))
def test_a_folder_gives_the_ids_of_autotokenizer(tmp_path, kind, files):
    folder = model(tmp_path / "model", kind, files)
    assert ids(tmp_path, folder) == AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]


def test_convert_follows_the_folder_and_takes_a_named_file_as_it_is(tmp_path, mds):
    folder = model(tmp_path / "model", "pieces", of_class("LlamaTokenizer"))
    mds.put("in.jsonl", lines({"text": text} for text in TEXTS))
    by_class = AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
    by_file = [it.ids for it in Tokenizer.from_str(trained("pieces")).encode_batch(TEXTS)]
    assert by_class != by_file
    for name, expected in [("model", by_class), ("model/tokenizer.json", by_file)]:
        assert [row["tokens"] for row in mds.convert(f"in.jsonl --tokenizer {name}")] == expected


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (of_class("CodeLlamaTokenizer"), "the class CodeLlamaTokenizer is unknown"),
        ({"config.json": {"model_type": "xlnet"}}, "the class for xlnet models is unknown"),
        (of_class("BertTokenizer"), "not one for BPE models"),
        (of_class(GENERIC, auto_map={"AutoTokenizer": ["own.Own", None]}), "code of its own"),
        (of_class(GENERIC, split_special_tokens=True), "split_special_tokens"),
        (of_class(GENERIC, fix_mistral_regex=True), "fix_mistral_regex"),
        (of_class(GENERIC, sanitize_control_tokens=True), "sanitize_control_tokens"),
        (of_class(GENERIC, truncation_side="left"), "truncation_side"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, files, cause):
    with pytest.raises(ValueError, match=f"{cause}.*[Pp]ass the"):
        Chat(model(tmp_path, "bytes", files), TURNS, max_length=9)


@pytest.mark.parametrize("in_files", [True, False])
def test_named_templates_are_chosen_as_transformers_does(tmp_path, in_files):
    named = {name: f"{name} {TURNS}" for name in ["default", "tool_use", "rag"]}
    listed = [{"name": name, "template": text} for name, text in named.items()]
    files = of_class("LlamaTokenizer", chat_template="{{ stale }}" if in_files else listed)
    if in_files:
        files["chat_template.jinja"] = named.pop("default")
        files |= {f"additional_chat_templates/{name}.jinja": text for name, text in named.items()}
    folder = model(tmp_path / "model", "pieces", files)
    oracle = AutoTokenizer.from_pretrained(folder)
    talk = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    rows = [{"talk": talk, "tools": tools} for tools in [None, [{"name": "f"}]]]
    dataset = open_rank(write(tmp_path / "talks", dict.fromkeys(rows[0], "json"), rows))
    for template in [None, "rag"]:
        expected = [
            oracle.apply_chat_template(talk, row["tools"], chat_template=template)["input_ids"]
            for row in rows
        ]
        for given in [folder, oracle]:
            chain = {"talk": Chat(given, template, "tools")}
            assert unpadded(list(dataset.batches(transforms=chain, pad=PAD))) == expected


GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
AT_SPACES = {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend": "always"}


@pytest.mark.parametrize(
    ("kind", "piece_normalizer", "pre_tokenizer"),
    [
        (
            "bytes",
            {"type": "PrefixSpace"},
            {"type": "Split", "pattern": {"Regex": {"pattern": GPT_2, "syntax": "fancy_regex"}}},
        ),
        ("pieces", METASPACE | {"whitespace_match": "only_space"}, AT_SPACES),
        ("unigram", METASPACE | {"whitespace_match": "only_space"}, AT_SPACES),
    ],
)
def test_version_2_gives_the_ids_of_version_1(tmp_path, kind, piece_normalizer, pre_tokenizer):
    saved = json.loads(trained(kind))
    saved |= {
        "version": "2.0",
        "piece_normalizer": piece_normalizer,
        "pre_tokenizer": pre_tokenizer,
    }
    saved["post_processor"] = {"type": "TemplateProcessing", "single": [{"ids": [0]}, {"seq": "A"}]}
    saved["model"] |= {"byte_level": True} if kind == "bytes" else {}
    expected = [it.ids for it in Tokenizer.from_str(trained(kind)).encode_batch(TEXTS)]
    assert ids(tmp_path, model(tmp_path / "model", kind, {"tokenizer.json": saved})) == expected

    saved["piece_normalizer"] = {"type": "Future"}
    with pytest.raises(ValueError, match="`piece_normalizer` is unknown"):
        Tokenize(model(tmp_path / "model", kind, {"tokenizer.json": saved}))


@pytest.mark.parametrize("kind", ["gpt2", "bert", "bytes", "pieces", "words", "unigram"])
def test_a_long_text_is_cut_to_the_first_ids_of_the_whole(tmp_path, kind):
    hub = {"gpt2": gpt2, "bert": bert}
    whole = Tokenizer.from_file(hub[kind]()) if kind in hub else Tokenizer.from_str(trained(kind))
    draws = random.Random(0)
    parts = [*paragraphs(20), " " * 900, "=" * 700, "a" * 1500, "1234567" * 30, "e\u0301", "\n\n"]
    parts += ["\u4e2d\u6587\u3002" * 99, "it's", "</s>", "ab-" * 60, "x" * 99]
    texts = ["".join(draws.choices(parts, k=30)) for _ in range(40)]
    dataset = open_rank(write_texts(tmp_path / "texts", texts))
    for max_length in [5, 200]:
        whole.enable_truncation(max_length)
        transforms = {"text": Tokenize(whole, max_length=max_length)}
        got = unpadded(list(dataset.batches(transforms=transforms, pad=PAD)))
        assert got == [own.ids for own in whole.encode_batch(texts)]
