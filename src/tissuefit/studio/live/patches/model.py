"""A patch classifier in the studio: mapping stored patches with it, and saving it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.balancing import undersample
from tissuefit.features.encoding import feature_matrix
from tissuefit.features.extractor import Extractor
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ood import OODDetector
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.grid import lay_windows
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.mapping.stitching import MAX_OOD_SCORE, WindowScores
from tissuefit.mapping.window_mapper import WindowLayout, predict_pixels
from tissuefit.model.area_head import fit_area_head
from tissuefit.model.classifier import Classifier
from tissuefit.model.estimates import AccuracyEstimate, MapAccuracyEstimate
from tissuefit.model.provenance import TrainingProvenance
from tissuefit.model.synthetic import encode_mixtures
from tissuefit.model.training_set import EncodedSet, TrainingSet
from tissuefit.studio.labels.drawings import Classes
from tissuefit.studio.live.encoded_slide import averaged
from tissuefit.studio.live.learner import (
    TokenScores,
    TrainedModel,
    named_estimate,
    renamed_base_model,
)
from tissuefit.studio.live.patches.projection import RandomProjection
from tissuefit.studio.live.patches.slide import PatchSlide
from tissuefit.studio.live.tile_store import TOKEN_STEP
from tissuefit.studio.study import Labels, OpenStudy

#: How many windows are encoded again, to fit the area head and to record their hashes.
_WINDOWS = 240


@dataclass(eq=False)
class PatchModel(TrainedModel[PatchSlide]):
    """Heads on the projections of a patch's features.

    Attributes:
        windows: The windows that it learnt from, with each class named by its number.
        area_head: The starting model's, corrected. Without one, it is fitted only for saving.
    """

    study: OpenStudy
    extractor: Extractor
    projection: RandomProjection
    labels: Labels
    numbers: list[int]
    windows: TrainingSet
    head: LinearHead
    area_head: LinearHead | None
    ood_detector: OODDetector | None
    estimate: AccuracyEstimate | MapAccuracyEstimate | None
    moments: Floats | None

    def map_tissue(
        self, slide: PatchSlide, tissue: ReadableTissue
    ) -> tuple[PixelPredictions, TokenScores]:
        x, y, wanted = lay_windows(slide.view().size, self.extractor.patch_size, None, tissue.mask)
        grid, classes = slide.window, len(self.numbers)
        scores = np.zeros((len(wanted), grid, wanted.shape[1], grid, classes), np.float32)
        ood_scores = np.zeros(wanted.shape, np.float32)

        def patch_rows() -> Iterator[Floats]:
            for row, present in enumerate(wanted):
                columns = np.flatnonzero(present)
                found, ood = self._score(slide, np.column_stack([0 * columns + row, columns]))
                scores[row, :, columns], ood_scores[row, columns] = found, ood
                everywhere = np.broadcast_to(ood[:, None, None], found.shape[:3])
                # Only weighted areas need the area head, and the studio shows none.
                yield WindowScores(found, 0 * found, everywhere).pack()

        layout = WindowLayout(tissue, slide.detail, x, y, wanted)
        predictions = predict_pixels(
            iter([*patch_rows()]), self.head, classes, layout, MapOptions()
        )
        is_read = wanted.repeat(grid, 0).repeat(grid, 1)
        logits = averaged(scores.reshape(*is_read.shape, classes), is_read, grid)
        return predictions, TokenScores(logits * self.head.inverse_temperature, ood_scores)

    def score_sample(self, slide: PatchSlide) -> TokenScores:
        scores, ood_scores = self._score(slide, slide.sample_blocks.reshape(-1, 2))
        logits = self.head.inverse_temperature * scores.mean((1, 2)).reshape(
            -1, 2, 2, scores.shape[-1]
        )
        by_token = logits.repeat(slide.window, 1).repeat(slide.window, 2)
        return TokenScores(by_token, ood_scores.reshape(-1, 2, 2))

    def validate(self) -> None:
        """Do nothing, as a patch classifier is cross-validated to calibrate it."""

    def classifier(self, classes: Classes) -> Classifier:
        base, expected = (
            renamed_base_model(self.study, self, classes),
            named_estimate(self, classes),
        )
        if base and not self.labels:
            return base
        assert not isinstance(expected, MapAccuracyEstimate)
        codes = list(map(str, self.numbers))
        labels = self.windows.labels(codes)
        counts = np.bincount(labels, minlength=len(codes))
        if base:
            counts[: len(base.counts)] += list(base.counts.values())
        sample = self.windows.subset(undersample(labels, 0, max(_WINDOWS // len(codes), 1)))
        encoded = EncodedSet.of(
            sample, self.extractor, *feature_matrix(self.extractor, sample.requests)
        )
        if self.area_head:
            area_head = self.projection.on_features(self.area_head)
        else:
            mixtures = encode_mixtures(encoded, codes, seed=0)
            area_head = fit_area_head(
                encoded.features, encoded.training_set.labels(codes), mixtures
            )
        own, config = [classes[number] for number in self.numbers], self.study.config
        earlier = base.trained_on if base else None
        return Classifier(
            method=base.method if base else config.method,
            classifier_spec="ridge",
            counts={known.name: n for known, n in zip(own, counts.tolist(), strict=True)},
            mpp=self.study.geometry.mpp,
            extractor=self.extractor,
            head=self.projection.on_features(self.head),
            area_head=area_head,
            trained_on=TrainingProvenance.of(encoded.digests, self.windows.examples, earlier),
            colours=config.colours,
            history=base.history if base else None,
            ood_detector=self.ood_detector,
            expected=expected,
            stated_colours={known.name: known.colour for known in own},
        )

    def _score(self, slide: PatchSlide, tiles: Ints) -> tuple[Floats, Floats]:
        """The scores (n, G, G, C) and the out-of-distribution scores of these patches (n, 2)."""
        index, records = slide.store.read()
        tokens = records["tokens"][index[*tiles.T]]
        scores = self.head.scores(tokens.reshape(-1, self.head.width) * TOKEN_STEP)
        ood_scores = np.zeros(len(tiles), np.float32)
        if self.ood_detector:
            ood_scores = self.ood_detector.scores(slide.pooled_features(tiles))
        return scores.reshape(*tokens.shape[:3], len(self.numbers)), ood_scores.clip(
            max=MAX_OOD_SCORE
        )
