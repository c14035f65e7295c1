"""Prints the API's reference: `python docs/reference.py > docs/reference.md`."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import mds_streaming
from mds_streaming import transforms
from mds_streaming.batches import Batches, Page
from mds_streaming.writer import Writer

HEAD = """# Python reference

This page is made from the docstrings by `docs/reference.py`. The [tutorial](tutorial.md) shows
these names in use. Upstream's other modules are [there too](recipes/migration.md)."""


def call_of(name: str, callable_: Any) -> str:
    """Its signature, without annotations."""
    signature = inspect.signature(callable_)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"


def prose_of(member: Any) -> str:
    """Its docstring, with the arguments as a list."""
    text = inspect.cleandoc(member.__doc__).replace("Args:\n", "").replace("Attributes:\n", "")
    text = re.sub(r"^    ([*\w]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", text, flags=re.MULTILINE)


def members_of(class_: type) -> Iterator[str]:
    """All but those of `Writer`, which has a section of its own."""
    for name, member in inspect.getmembers_static(class_):
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith("mds_streaming")
        is_elsewhere = class_ is not Writer and member is vars(Writer).get(name)
        if is_ours and not is_elsewhere and function.__doc__ and not name.startswith("_"):
            title = name if isinstance(member, property) else call_of(name, function)
            yield f"**`.{title}`**\n\n{prose_of(function)}"


def sections() -> Iterator[str]:
    named = {name: getattr(mds_streaming, name) for name in mds_streaming.__all__}
    named |= {"batches.Batches": Batches, "batches.Page": Page, "writer.Writer": Writer}
    named |= {f"transforms.{name}": getattr(transforms, name) for name in transforms.__all__}
    for name, member in named.items():
        if (inspect.isclass(member) or inspect.isfunction(member)) and member.__doc__:
            yield f"## {name}"
            if member not in (Batches, Page):
                yield f"`{call_of(name.rpartition('.')[2], member)}`"
            yield prose_of(member)
            yield from members_of(member) if inspect.isclass(member) else []


if __name__ == "__main__":
    print(HEAD, *sections(), sep="\n\n")
