"""A slide's patches as projected feature maps, with the pooled features as the extra array."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints, Pixels
from tissuefit.data.example import SlidePatch
from tissuefit.data.patches import ImageRequest
from tissuefit.features.extractor import Extractor
from tissuefit.mapping.grid import lay_windows
from tissuefit.mapping.stitching import read_windows
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.slides.survey import Survey
from tissuefit.slides.view import View
from tissuefit.studio.live.encoded_slide import EncodedSlide, TileLayout
from tissuefit.studio.live.patches.projection import RandomProjection
from tissuefit.studio.live.tile_store import TileStore
from tissuefit.studio.slide_state import SlideState

_LARGEST_FLOAT16 = 6e4


class PatchSlide(EncodedSlide):
    """Its tiles are patches, and its tokens are the projections at their grid positions."""

    reach = 1

    def __init__(
        self,
        slide: SlideState,
        extractor: Extractor,
        projection: RandomProjection,
        colours: ColourPolicy,
    ) -> None:
        self._extractor, self._projection = extractor, projection
        self.window = grid = extractor.runner.grid
        super().__init__(slide, extractor.patch_size, colours)
        self.store = TileStore(
            (self._identity, extractor.identity, projection.identity),
            self.layout.tiles,
            (grid, grid, len(projection.bias)),
            ("f2", projection.width),
        )

    def pooled_features(self, tiles: Ints) -> Floats:
        """The features of the patches at these rows and columns (n, 2)."""
        index, records = self.store.read()
        return np.asarray(records["extra"][index[*tiles.T]], np.float32)

    def request(self, token: Ints) -> ImageRequest:
        """How to read the window around a token."""
        size = self._extractor.patch_size
        left, top = ((token[::-1] - self.window // 2).clip(0) * size // self.window).tolist()
        return ImageRequest(SlidePatch(self.slide.scan, left, top, size), recolour=self.recolour)

    def _lay_out(self, view: View, survey: Survey) -> TileLayout:
        patch = self._extractor.patch_size
        self.x, self.y, _ = lay_windows(view.size, patch, None, survey.tissue)
        down, across = (np.arange(axis.count) * self.window for axis in (self.y, self.x))
        rows, columns = (axis.covering_windows()[0][:, 0] for axis in (self.y, self.x))
        token_size = np.multiply(patch, view.pixel_size)[::-1] / self.window
        return TileLayout(self.window, (down, across), token_size, (rows, columns))

    def _read(self, tiles: Bools) -> Generator[Pixels]:
        return read_windows(self.view(), self.x, self.y, tiles)

    def _encode(self, pixels: Sequence[Pixels]) -> Iterator[tuple[Floats, Floats]]:
        for features, scores in self._extractor.runner.run(pixels, self._projection.weights):
            yield scores + self._projection.bias, features.clip(max=_LARGEST_FLOAT16)
