"""Writes small stand-ins for the sources of pretrain.yaml, from the text that comes with Python."""

import csv
import inspect
import json
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

TEMPLATE = """{% for message in messages %}{{ message.role }}: \
{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|endoftext|>\
{% endgeneration %}{% else %}{{ message.content }}<|endoftext|>{% endif %}{% endfor %}"""


def paragraphs(text: str) -> list[str]:
    return [own for own in text.split("\n\n") if 40 < len(own) < 200]


def file_of(source: str, ending: str) -> Path:
    (root / source).mkdir(parents=True)
    return root / source / f"part-0.{ending}"


def write_json(source: str, rows: list[dict[str, Any]]) -> None:
    file_of(source, "jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


root = Path(sys.argv[1])
prose = list(dict.fromkeys(" ".join(own.split()) for own in paragraphs("".join(topics.values()))))
parts = [prose[first::10] for first in range(10)]

write_json("web", [{"text": text, "quality": len(text) % 10 / 9} for text in parts.pop()])
for source in ["books", "papers", "wiki", "news", "forums", "manuals"]:
    write_json(source, [{"text": text} for text in parts.pop()])
with file_of("law", "csv").open("w", newline="", encoding="utf-8") as table:
    csv.writer(table).writerows([["number", "text"], *enumerate(parts.pop())])
file_of("math", "txt").write_text("\n".join(parts.pop()), "utf-8")
write_json("code", [{"content": code} for code in paragraphs(inspect.getsource(inspect))])
question = {"role": "user", "content": "Tell me about Python."}
answers = [{"role": "assistant", "content": text} for text in parts.pop()]
write_json("chat", [{"messages": [question, answer]} for answer in answers])
(root / "chat.jinja").write_text(TEMPLATE)
