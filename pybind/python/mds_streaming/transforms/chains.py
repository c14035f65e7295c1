"""`transforms` as chains: native transforms, and between them the calls of a user's functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mds_streaming.transforms.call import Form, FunctionCall, as_it_is, as_json, as_pixels
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.text import Chat
from mds_streaming.transforms.transform import Transform

AnyTransform = Transform | Apply | Callable[..., Any]
#: What `batches` takes as `transforms`.
Transforms = Mapping[Any, AnyTransform | Sequence[AnyTransform]]


class Chain(NamedTuple):
    columns: list[str]
    links: list[Transform | FunctionCall]


def chains_of(transforms: Transforms | None, last_form: Form) -> list[Chain]:
    """`last_form` is what a function at a chain's end gives its results."""
    if transforms is not None and not isinstance(transforms, Mapping):
        raise TypeError(
            "`transforms` must map columns to transforms, such as {'text': Tokenize(...)}"
        )
    return [_chain(key, given, last_form) for key, given in (transforms or {}).items()]


def _chain(key: Any, given: Any, last_form: Form) -> Chain:
    columns = list(key) if isinstance(key, tuple) else [key]
    if not columns or not all(isinstance(name, str) for name in columns):
        raise TypeError(f"a key of `transforms` must be a column or a tuple of them: {key!r}")
    listed = given if isinstance(given, list | tuple) else [given]
    each = [one if isinstance(one, Transform | Apply) else Apply(one) for one in listed]
    links: list[Transform | FunctionCall] = []
    for one, following in zip(each, [*each[1:], None], strict=False):
        if isinstance(one, Apply):
            form = last_form if following is None else _form_for(following)
            links.append(FunctionCall(one, form, isinstance(following, Chat | Apply)))
        else:
            links.append(one)
    return Chain(columns, links)


def forms_of_inputs(chains: Sequence[Chain]) -> dict[str, Form]:
    """The form in which the chains need each column that they read, if Python makes it."""
    forms: dict[str, Form] = {}
    for columns, links in chains:
        for name in columns:
            if forms.get(name, as_it_is) is as_it_is:
                forms[name] = _form_for(links[0] if links else None)
        for link in links:
            if isinstance(link, Chat) and link.tools_column:
                forms[link.tools_column] = as_json
    return forms


def _form_for(reader: object) -> Form:
    if isinstance(reader, Chat):
        return as_json
    return as_pixels if isinstance(reader, Transform) and reader._takes_images else as_it_is
