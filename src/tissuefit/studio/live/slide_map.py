"""One model's map of one slide, which grows as more of the slide is read."""

from typing import Any

import numpy as np

from tissuefit.common.types import Bools
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.studio.live.encoded_slide import EncodedSlide, around
from tissuefit.studio.live.learner import TrainedModel


class SlideMap:
    """The mask that ``tissuefit map`` would give, over the tiles that are ``covered``.

    Attributes:
        guesses: Each mask pixel's top class, numbered from 1, or 0 outside the tissue.
        logits: Each token's logits (rows, columns, C).
        ood_scores: Each tile's out-of-distribution score.
        counts: The number of mask pixels in each class, and then of those that are unfamiliar.
    """

    def __init__(self, slide: EncodedSlide, model: TrainedModel[Any]) -> None:
        slide.find_tissue(lumens=model.lumens)
        self.slide, self.model, self.tissue = slide, model, slide.tissue
        layout, classes = slide.layout, len(model.numbers)
        self.covered = np.zeros(layout.tiles, bool)
        self.guesses = np.zeros(layout.mask_shape, np.uint8)
        self.unfamiliar = np.zeros(layout.mask_shape, bool)
        self.logits = np.zeros((*np.multiply(layout.tiles, layout.grid), classes), np.float32)
        self.ood_scores = np.zeros(layout.tiles, np.float32)
        self.counts = np.zeros(classes + 1, int)

    @property
    def waiting(self) -> Bools:
        """The tiles that have been read, but not mapped."""
        return self.slide.store.ready & self.tissue.wanted & ~self.covered

    @property
    def is_complete(self) -> bool:
        return not (self.tissue.wanted & ~self.covered).any()

    def extend(self, tiles: Bools) -> None:
        """Map these waiting tiles, and map again the covered ones that they affect."""
        slide, layout, covered = self.slide, self.slide.layout, self.covered | tiles
        changed = around(tiles, slide.reach) & covered
        context = around(changed, slide.reach) & covered
        mask = self.tissue.mask(layout.mask_shape) & layout.in_mask(context)
        tissue = ReadableTissue(
            mask, slide.slide.size, slide.slide.damaged | slide.view().slide.damaged
        )
        predictions, scores = self.model.map_tissue(slide, tissue)

        pixels, (rows, columns) = layout.in_mask(changed), np.nonzero(changed)
        np.copyto(self.guesses, predictions.guesses, where=pixels)
        np.copyto(self.unfamiliar, predictions.unfamiliar, where=pixels)
        by_tile = len(changed), layout.grid, changed.shape[1], layout.grid, -1
        new_logits = scores.logits.reshape(by_tile)[rows, :, columns]
        self.logits.reshape(by_tile)[rows, :, columns] = new_logits
        self.ood_scores[changed] = scores.ood_scores[changed]
        familiar = self.guesses[(self.guesses > 0) & ~self.unfamiliar]
        by_class = np.bincount(familiar, minlength=len(self.counts))[1:]
        self.counts, self.covered = np.append(by_class, np.count_nonzero(self.unfamiliar)), covered
