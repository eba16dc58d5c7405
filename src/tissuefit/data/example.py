"""Images, from wherever they come, and their labels."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.scale import Mpp


class Scan(NamedTuple):
    """A slide at a model's scale. It holds no open file, so it can go to another process."""

    path: Path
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


type Source = Path | SlidePatch | Pixels | Image.Image


class Example(NamedTuple):
    source: Path | SlidePatch
    label: str
    #: The patient or slide that it came from, if known.
    group: str | None
    #: What else its table or its name says, by column name.
    columns: tuple[tuple[str, str], ...] = ()
    #: Whether ``group`` is only a file's name, which another data set may use for another slide.
    group_is_file_name: bool = False


def file_of(source: Source) -> Path | None:
    if isinstance(source, SlidePatch):
        return source.scan.path
    return source if isinstance(source, Path) else None


def moved(source: Source, place: Callable[[Path], Path]) -> Source:
    """The same image, with its file's path changed."""
    if isinstance(source, SlidePatch):
        return source._replace(scan=source.scan._replace(path=place(source.scan.path)))
    return place(source) if isinstance(source, Path) else source


def name_of(source: Source) -> str:
    return str(file_of(source) or "An image in memory")
