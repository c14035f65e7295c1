"""`transforms` as chains: native transforms, and between them the calls of a user's functions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mds_streaming.transforms.call import Form, FunctionCall, as_it_is, as_json
from mds_streaming.transforms.function import Apply
from mds_streaming.transforms.images import AfterFunction, Decode
from mds_streaming.transforms.layout import ImageLayout, as_files, as_pixels, is_pillow
from mds_streaming.transforms.nested import Views
from mds_streaming.transforms.processors import as_json_or_images
from mds_streaming.transforms.text import Chat
from mds_streaming.transforms.torchvision_call import TorchvisionCall, is_torchvisions
from mds_streaming.transforms.transform import Transform

AnyTransform = Transform | Apply | Callable[..., Any]
#: What `batches` takes as `transforms`.
Transforms = Mapping[Any, AnyTransform | Sequence[AnyTransform]]


class Chain(NamedTuple):
    columns: list[str]
    links: list[Transform | FunctionCall]
    #: That of its results.
    layout: ImageLayout


def chains_of(
    transforms: Transforms | None, last_form: Form, earlier: Sequence[Chain] = ()
) -> list[Chain]:
    """`last_form` is what a function at a chain's end gives its results. `earlier` chains, such as
    streams' own, tell which values are masks."""
    if transforms is not None and not isinstance(transforms, Mapping):
        raise TypeError(
            "`transforms` must map columns to transforms, such as {'text': Tokenize(...)}"
        )
    return [_chain(key, given, last_form, earlier) for key, given in (transforms or {}).items()]


def _chain(key: Any, given: Any, last_form: Form, earlier: Sequence[Chain]) -> Chain:
    columns = list(key) if isinstance(key, tuple) else [key]
    if not columns or not all(isinstance(name, str) for name in columns):
        raise TypeError(f"a key of `transforms` must be a column or a tuple of them: {key!r}")
    listed = given if isinstance(given, list | tuple) else [given]
    each = [one if isinstance(one, Transform | Apply) else Apply(one) for one in listed]
    links: list[Transform | FunctionCall] = []
    masks = tuple(name for name in columns if any(name in own.layout.masks for own in earlier))
    names, layout = columns, ImageLayout(masks=masks)
    for one, following in zip(each, [*each[1:], None], strict=False):
        if isinstance(one, Views):
            _check_follows_views(following)
        if isinstance(one, Transform):
            # An earlier chain may end in a function too.
            is_after_function = not links or isinstance(links[-1], FunctionCall)
            needs_layout = is_after_function and one._takes_images and layout != ImageLayout()
            links.append(AfterFunction(one, layout) if needs_layout else one)
            layout = one._layout or layout
        given_layout = layout
        if output := one.output if isinstance(one, Apply) else one._output:
            names, layout = output, layout.renamed(names, output)
        if isinstance(one, Apply):
            at_the_end = partial(_at_the_end, last_form, layout)
            form = at_the_end if following is None else _form_for(following, layout)
            links.append(_call(one, form, following, given_layout))
    return Chain(columns, links, layout)


def _check_follows_views(following: object) -> None:
    is_vision = isinstance(following, Apply) and is_torchvisions(following.function)
    if is_vision or _takes_images(following):
        raise ValueError(
            "an image transform can't follow `Views`, which gives stacks of images: put one of "
            "`mds_streaming.transforms` within `Views`"
        )


def _at_the_end(form: Form, layout: ImageLayout, name: str, value: Any) -> Any:
    """The batches' transforms may want pixels from a stream's chain, but don't know its layout."""
    formed = form(name, value)
    return as_pixels(layout, name, value) if is_pillow(value) and not is_pillow(formed) else formed


def _call(one: Apply, form: Form, following: object, layout: ImageLayout) -> FunctionCall:
    keeps_dictionaries = isinstance(following, Chat | Apply)
    if is_torchvisions(one.function):
        return TorchvisionCall(one, form, keeps_dictionaries, layout, _takes_images(following))
    return FunctionCall(one, form, keeps_dictionaries)


def forms_of_inputs(chains: Sequence[Chain]) -> dict[str, Form]:
    """The form in which the chains need each column that they read, if Python makes it."""
    forms: dict[str, Form] = {}
    for columns, links, _ in chains:
        for name in columns:
            if forms.get(name, as_it_is) is as_it_is:
                first = links[0] if links else None
                given = first._given if isinstance(first, AfterFunction) else ImageLayout()
                forms[name] = _form_for(first, given)
        for link in links:
            if isinstance(link, Chat) and link.tools_column:
                forms[link.tools_column] = as_json
    return forms


def _form_for(reader: object, layout: ImageLayout) -> Form:
    if isinstance(reader, Chat):
        return as_json_or_images if reader._takes_files else as_json
    if isinstance(reader, Decode):
        return as_files
    return partial(as_pixels, layout) if _takes_images(reader) else as_it_is


def _takes_images(reader: object) -> bool:
    return isinstance(reader, Transform) and reader._takes_images
