"""Where on a slide a model is unsure, or meets tissue unlike its labels."""

from typing import Any, NamedTuple

import numpy as np
import shapely

from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import softmax
from tissuefit.mapping.suggestions import SUGGESTION_SIDE, suggest_regions
from tissuefit.slides.slide import Box
from tissuefit.studio.live.encoded_slide import EncodedSlide
from tissuefit.studio.live.learner import TokenScores, TrainedModel
from tissuefit.studio.live.slide_map import SlideMap

#: A place with less doubt than this is not worth a label. Every border between classes has some.
_LEAST_DOUBT = 0.25


class DoubtfulPlace(NamedTuple):
    """A square that is worth labelling.

    Attributes:
        doubt: From 0 to 1.
        rivals: The numbers of its two likeliest classes, or None if it is unfamiliar.
    """

    box: Box
    doubt: float
    rivals: tuple[int, int] | None


class SlideDoubt(NamedTuple):
    """What one model makes of one slide. ``unfamiliar_share`` is None if it has no tissue."""

    model: TrainedModel[Any]
    unfamiliar_share: float | None
    places: list[DoubtfulPlace]

    @classmethod
    def of_map(cls, shown: SlideMap) -> SlideDoubt:
        """Judge a slide by its whole map."""
        tiles, grid = np.argwhere(shown.covered), shown.slide.layout.grid
        by_tile = shown.logits.reshape(len(shown.covered), grid, -1, grid, shown.logits.shape[-1])
        scores = TokenScores(by_tile[tiles[:, 0], :, tiles[:, 1]], shown.ood_scores[shown.covered])
        share = shown.counts[-1] / shown.counts.sum() if shown.counts.any() else None
        return cls(shown.model, share, _places(shown.slide, shown.model, tiles, scores))

    @classmethod
    def of_sample(cls, slide: EncodedSlide, model: TrainedModel[Any]) -> SlideDoubt:
        """Judge a slide by its sample blocks, which takes a moment however large the slide is."""
        if not len(slide.sample_blocks):
            return cls(model, None, [])
        slide.encode(slide.chosen(slide.sample_blocks))
        (logits, ood_scores), grid = model.score_sample(slide), slide.layout.grid
        logits = logits.reshape(-1, 2, grid, 2, grid, logits.shape[-1]).swapaxes(2, 3)
        cover = slide.tissue.cover[slide.sample_blocks[..., 0], slide.sample_blocks[..., 1]]
        # A map smooths these scores too, so that one odd tile is not unfamiliar.
        block_scores = np.average(ood_scores, (1, 2), cover)
        scores = TokenScores(logits.reshape(-1, *logits.shape[3:]), block_scores.repeat(4))
        share = float(np.average(block_scores > 1, weights=cover.sum((1, 2))))
        return cls(model, share, _places(slide, model, slide.sample_blocks.reshape(-1, 2), scores))


def _places(
    slide: EncodedSlide, model: TrainedModel[Any], tiles: Ints, scores: TokenScores
) -> list[DoubtfulPlace]:
    """The doubtful places among these tiles (n, 2), leaving out those that are labelled."""
    size = slide.layout.tile_size[::-1]
    corners = tiles[:, ::-1] * size
    squares = shapely.STRtree(shapely.box(*corners.T, *(corners + size).T))
    weights = slide.tissue.cover[*tiles.T].copy()
    for area in model.labels.get(slide.slide, {}).values():
        weights[squares.query(shapely.get_parts(area), "intersects")[1]] = 0

    def on_grid(values: Floats | Bools) -> Floats:
        grid = np.zeros((*slide.layout.tiles, *values.shape[1:]), np.float32)
        grid[*tiles.T] = (values.T * weights).T
        return grid

    probabilities = softmax(scores.logits)
    doubt = on_grid(np.minimum(2 * (1 - probabilities.max(-1)), 1).mean((1, 2)))
    unfamiliar, places = on_grid(scores.ood_scores > 1), []
    for found in suggest_regions(on_grid(probabilities.mean((1, 2))), unfamiliar, doubt=doubt):
        square = np.s_[found.row :, found.column :]
        worth = np.maximum(doubt, unfamiliar)[square][:SUGGESTION_SIDE, :SUGGESTION_SIDE].mean()
        if worth >= _LEAST_DOUBT:
            start = (found.column, found.row) * size
            end = np.minimum(start + SUGGESTION_SIDE * size, slide.slide.size)
            first, second = (model.numbers[rival] for rival in found.rivals)
            rivals = None if found.unfamiliar else (first, second)
            places.append(DoubtfulPlace((*start.tolist(), *end.tolist()), float(worth), rivals))
    return places
