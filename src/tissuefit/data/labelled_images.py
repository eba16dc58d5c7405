"""Images whose labels or masks are passed as Python arguments, and not found in files or tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import is_dataframe
from tissuefit.common.inputs import as_list
from tissuefit.common.types import PathLike
from tissuefit.common.wording import counted
from tissuefit.data.example import Example
from tissuefit.data.legend import Legend, legend_from_rows, read_legend
from tissuefit.data.patches import list_images
from tissuefit.data.table import TableRow, as_text
from tissuefit.slides.source import SlideSource, as_slide_source

if TYPE_CHECKING:
    import pandas as pd

#: A mask: a file, a Pillow image, or an array of class numbers (height, width) or RGB colours.
type MaskLike = PathLike | ArrayLike | Image.Image
#: What each mask value means: names by value, names in the order of their values, or a table.
type MaskClasses = Mapping[Any, str] | Sequence[str] | pd.DataFrame


#: Class folders, annotated slides, or tables of either. One of those, or several.
type LabelledData = PathLike | pd.DataFrame | Iterable[PathLike | pd.DataFrame]
type AnyLabelledData = LabelledData | LabelledPatches | MaskedImages


class LabelledPatches(NamedTuple):
    """Images with one label each."""

    examples: list[Example]


class MaskedImage(NamedTuple):
    source: SlideSource
    mask: MaskLike
    group: str | None


class MaskedImages(NamedTuple):
    """Images with a mask each, and the legend of the masks if one was given."""

    images: list[MaskedImage]
    legend: Legend | None


def attach_labels(
    data: Any,
    labels: Iterable[object] | None,
    masks: Iterable[MaskLike] | None,
    classes: MaskClasses | None,
    groups: Iterable[object] | None,
) -> AnyLabelledData:
    """Pair images with their labels or masks. With neither, ``data`` is returned as it is."""
    if classes is not None and masks is None:
        raise TissuefitError("`classes` names the values of `masks`. Give both, or neither.")
    if labels is not None and masks is not None:
        raise TissuefitError("Give either `labels`, with one class for each image, or `masks`.")
    if labels is not None:
        return _with_labels(data, labels, groups)
    if masks is not None:
        return _with_masks(data, masks, classes, groups)
    if groups is not None:
        raise TissuefitError(
            "`groups` goes with `labels` or `masks`. For a table, give it a patient column."
        )
    unchanged: LabelledData = data
    return unchanged


def _with_labels(
    images: Any, labels: Iterable[object], groups: Iterable[object] | None
) -> LabelledPatches:
    sources = list_images(images)
    names = _one_for_each("labels", as_list(labels), len(sources))
    examples = []
    for source, name, group in zip(sources, names, _group_names(groups, len(sources)), strict=True):
        if np.ndim(name):
            raise TissuefitError(
                f"{source}: its label is not one class name. Pass an image of labels as `masks`."
            )
        if not (label := as_text(name)) or label == "<NA>":
            raise TissuefitError(f"{source}: has no label. Fill it in, or leave the image out.")
        examples.append(Example(source, label, group))
    return LabelledPatches(examples)


def _with_masks(
    images: Any, masks: Any, classes: MaskClasses | None, groups: Iterable[object] | None
) -> MaskedImages:
    is_one_array = isinstance(images, np.ndarray) and images.ndim == 3
    if is_one_array and not isinstance(masks, list | tuple):
        masks = [masks]
    images = [images] if is_one_array else as_list(images)
    masks = _one_for_each("masks", as_list(masks), len(images))
    names = _group_names(groups, len(images))
    masked = [
        MaskedImage(as_slide_source(image, f"image {index}"), masks[index], names[index])
        for index, image in enumerate(images)
    ]
    return MaskedImages(masked, None if classes is None else _legend(classes))


def _legend(classes: MaskClasses) -> Legend:
    if is_dataframe(classes):
        return read_legend(classes)
    names = classes if isinstance(classes, Mapping) else dict(enumerate(as_list(classes)))
    rows = []
    for value, name in names.items():
        number_or_colour = int(value) if isinstance(value, bool) else value
        cells = {"value": as_text(number_or_colour), "name": as_text(name)}
        rows.append(TableRow(f"classes[{value!r}]", cells))
    return legend_from_rows("`classes`", rows)


def _group_names(groups: Iterable[object] | None, count: int) -> list[str | None]:
    if groups is None:
        return [None] * count
    values = _one_for_each("groups", as_list(groups), count)
    return [TableRow("", {"group": as_text(value)}).group("group") for value in values]


def _one_for_each(name: str, values: list[Any], images: int) -> list[Any]:
    if len(values) != images or not images:
        raise TissuefitError(
            f"`{name}` has {counted(len(values), 'value')} for {counted(images, 'image')}. Give "
            "one for each image, in the same order."
        )
    return values
