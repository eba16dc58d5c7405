"""Training a dense head on the studio's labels, or correcting that of the starting model."""

from dataclasses import replace

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.training_regions import CROP_SIDE
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.extractor import Extractor
from tissuefit.features.tiles import TILE
from tissuefit.heads.decoder import Decoder
from tissuefit.model import dense_fit
from tissuefit.model.dense_data import DenseTrainingSet
from tissuefit.model.dense_head import DenseHead, dense_downsample_for
from tissuefit.model.ood import with_fewest_new_axes
from tissuefit.studio.live.correction import Anchors, fit_correction
from tissuefit.studio.live.dense.annotated import annotated_slides
from tissuefit.studio.live.dense.crops import CropCache
from tissuefit.studio.live.dense.model import DenseModel
from tissuefit.studio.live.dense.slide import DenseSlide
from tissuefit.studio.live.labelled_tokens import UnlabelledTokens
from tissuefit.studio.live.learner import Learner, starting_estimate
from tissuefit.studio.live.preview import class_mixing
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import Labels, OpenStudy
from tissuefit.training.correction import NEW_CLASS_HANDICAP, sample_points, with_classes
from tissuefit.training.decoder import train_decoders


class DenseLearner(Learner[DenseSlide]):
    """``extractor`` is that of the patch classifier, and ``encoder`` is that of the dense head."""

    def __init__(self, study: OpenStudy, extractor: Extractor, encoder: EncoderExtractor) -> None:
        super().__init__(study)
        self._extractor, self._encoder = extractor, encoder
        self._base = self.base_model.dense if self.base_model else None
        self._downsample = (
            self._base.downsample if self._base else dense_downsample_for(study.geometry)
        )
        mpp = study.geometry.mpp * self._downsample if study.geometry.mpp else 1
        runner = self._base.encoder() if self._base else encoder.runner
        self._crops = CropCache(runner, self._downsample, mpp)

    def _open(self, slide: SlideState) -> DenseSlide:
        return DenseSlide(slide, self._encoder, self._downsample, self.study.config.colours)

    def train(self, labels: Labels) -> DenseModel:
        numbers, data = self.numbers_of(labels), None
        if self._base:
            head = self._corrected(self._base, labels, numbers) if labels else self._base
        else:
            data = self._training_set(labels, numbers)
            training = dense_fit.decoder_training(data, self._encoder.device, seed=0)
            [decoder] = train_decoders(training, [dense_fit.whole_run(data)])
            head = dense_fit.dense_head_of(decoder, data, self._encoder, self._downsample, seed=0)
        model = DenseModel(self.study, self._extractor, labels, numbers, head, data)
        model.estimate = starting_estimate(self, labels)
        return model

    def _training_set(self, labels: Labels, numbers: list[int]) -> DenseTrainingSet:
        codes = {number: str(number) for number in numbers}
        normalises = self.study.config.colours.stain
        recolourings = {s.scan: self.open(s).recolour for s in labels} if normalises else {}
        slides = annotated_slides(labels, codes, self._downsample)
        return self._crops.training_set(slides, list(codes.values()), recolourings)

    def _anchors(self, labels: Labels, numbers: list[int]) -> Anchors:
        """A sample of each labelled slide, with the logits that the starting model gives it."""
        start, samples = self.train({}), []
        mixing = class_mixing(start.numbers, numbers)
        handicaps = NEW_CLASS_HANDICAP * np.isin(numbers, start.numbers, invert=True)
        for slide in map(self.open, labels):
            slide.encode(slide.chosen(slide.sample_blocks))
            tokens, logits = UnlabelledTokens.of(slide), mixing[:0]
            if len(slide.sample_blocks):
                logits = start.score_sample(slide).logits[*tokens.in_blocks.T] @ mixing - handicaps
            samples.append((tokens.features, logits))
        return Anchors.of(samples, start.moments)

    def _corrected(self, base: DenseHead, labels: Labels, numbers: list[int]) -> DenseHead:
        """Add the closed-form layer to the head's own linear path, which acts on each token."""
        data, codes = self._training_set(labels, numbers), list(map(str, numbers))
        old_codes = codes[: len(base.spaces.labelled)]
        arrays = with_classes(base.arrays, old_codes, codes)
        rows, added = np.arange(len(data.sources)), range(len(old_codes), len(codes))
        points = sample_points(Decoder.from_arrays(arrays), data.crops, rows, seed=0)
        tokens = points.features[:, -1 - data.crops.tokens.shape[-1] : -1].numpy()
        anchors = self._anchors(labels, numbers)
        layer = fit_correction(tokens, points.logits.numpy(), points.labels.numpy(), anchors, added)
        arrays["project.weight"][-len(codes) :] += layer.weights.T
        arrays["project.bias"][-len(codes) :] += layer.bias
        spaces = base.spaces.with_classes(old_codes, codes) + data.spaces
        head = dense_fit.corrected_head_of(Decoder.from_arrays(arrays), data, base, spaces, seed=0)
        if not (head.ood_detector and base.ood_detector):
            return head
        tiles = _labelled_tiles(data)
        return replace(
            head, ood_detector=with_fewest_new_axes(head.ood_detector, base.ood_detector, tiles)
        )


def _labelled_tiles(data: DenseTrainingSet) -> Floats:
    """The mean token of each tile of the plain crops that holds a label."""
    plain, tiles_a_side = np.arange(len(data.regions)), CROP_SIDE // TILE
    is_labelled = data.crops.labels[plain] != UNLABELLED
    by_tile = is_labelled.reshape(
        len(plain), *(tiles_a_side, is_labelled.shape[1] // tiles_a_side) * 2
    )
    return np.asarray(data.crops.tile_means(plain)[by_tile.any((2, 4)).reshape(len(plain), -1)])
