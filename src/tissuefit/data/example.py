"""A labelled patch, and the places that its pixels can come from."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.types import Size
from tissuefit.slides.scale import Mpp
from tissuefit.slides.source import InMemoryImage, SlideSource


class Scan(NamedTuple):
    """A slide with its scale and the model's. It holds no open file, so it can go to workers."""

    source: SlideSource
    mpp: Mpp | None
    model_mpp: float | None
    fingerprint: str


class SlidePatch(NamedTuple):
    """A labelled box on a slide, in the model's pixels. It may be smaller than a patch."""

    scan: Scan
    left: int
    top: int
    size: Size

    def corner_of_patch(self, patch: Size, slide: Size) -> tuple[int, int]:
        """The top left of the patch that is centred on the box, as far as the slide allows."""
        left, top = (
            max(min(start + (own - side) // 2, whole - side), 0)
            for start, own, side, whole in zip(
                (self.left, self.top), self.size, patch, slide, strict=True
            )
        )
        return left, top


type ImageSource = Path | InMemoryImage | SlidePatch


class Example(NamedTuple):
    """One labelled patch.

    Attributes:
        group: The patient or slide that it came from, if that is known.
        columns: What else its table or its file name says, by column name.
        group_is_file_name: Whether ``group`` is only a file's name, which another data set may
            use for another slide.
    """

    source: ImageSource
    label: str
    group: str | None
    columns: tuple[tuple[str, str], ...] = ()
    group_is_file_name: bool = False


def file_of(source: ImageSource) -> Path | None:
    """The file that holds an image, or None if it is in memory."""
    holder = source.scan.source if isinstance(source, SlidePatch) else source
    return holder if isinstance(holder, Path) else None


def name_of(source: ImageSource) -> str:
    """An image's file, or its name if it is in memory."""
    return str(source.scan.source if isinstance(source, SlidePatch) else source)


def with_path(source: ImageSource, change: Callable[[Path], Path]) -> ImageSource:
    """The same image, with the path of its file changed."""
    if (file := file_of(source)) is None:
        return source
    if isinstance(source, SlidePatch):
        return source._replace(scan=source.scan._replace(source=change(file)))
    return change(file)
