"""A dense head in the studio: mapping stored tiles with it, and cross-validating it."""

from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from tissuefit.common.types import Floats, Pixels
from tissuefit.features.extractor import Extractor
from tissuefit.features.tiles import OUTPUTS_PER_TOKEN, TOKENS_PER_TILE
from tissuefit.heads.decoder import ProbabilityDecoder
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.dense_mapper import DenseMapper
from tissuefit.mapping.dense_tiles import DecodedBlock, Replay
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.model import dense_fit
from tissuefit.model.classifier import Classifier
from tissuefit.model.dense_data import DenseTrainingSet
from tissuefit.model.dense_head import DenseHead
from tissuefit.model.dense_validation import cross_validate_maps, split_regions
from tissuefit.studio.labels.drawings import Classes
from tissuefit.studio.live.dense.export import whole_model
from tissuefit.studio.live.dense.slide import DenseSlide
from tissuefit.studio.live.learner import TokenScores, TrainedModel
from tissuefit.studio.study import Labels, OpenStudy
from tissuefit.training.decoder import train_decoders

#: Keeps the logarithm of a probability finite.
_LEAST_PROBABILITY = 1e-6


class DenseModel(TrainedModel[DenseSlide]):
    """``data`` is what the head was trained on, if it is still to be cross-validated."""

    def __init__(
        self,
        study: OpenStudy,
        extractor: Extractor,
        labels: Labels,
        numbers: list[int],
        head: DenseHead,
        data: DenseTrainingSet | None,
    ) -> None:
        self.labels, self.numbers, self.head = labels, numbers, head
        self.lumens, self.moments = head.spaces.includes_wide_space, _token_moments(head)
        self._study, self._extractor, self._data = study, extractor, data
        # PyTorch runs it, because compiling each new decoder would take longer than mapping.
        self._network = ProbabilityDecoder(head.arrays).to(memory_format=torch.channels_last)

    def map_tissue(
        self, slide: DenseSlide, tissue: ReadableTissue
    ) -> tuple[PixelPredictions, TokenScores]:
        shape = np.multiply(slide.layout.tiles, TOKENS_PER_TILE)
        logits = np.zeros((*shape, len(self.numbers)), np.float32)

        def keep_logits(block: DecodedBlock) -> None:
            size = tuple(side // OUTPUTS_PER_TOKEN for side in block.empty_logit.shape[::-1])
            means = [cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in block.probabilities]
            corner = logits[block.row * TOKENS_PER_TILE :, block.column * TOKENS_PER_TILE :]
            corner[: size[1], : size[0]] = np.log(np.dstack(means) + _LEAST_PROBABILITY)

        mapper = DenseMapper(self.head, slide.view(), MapOptions())
        replay = Replay(partial(slide.replay, self.head), self._decode, keep_logits)
        return mapper.predict(tissue, replay), TokenScores(logits, mapper.tile_ood_scores)

    def score_sample(self, slide: DenseSlide) -> TokenScores:
        wanted = slide.chosen(slide.sample_blocks)
        order = (wanted.cumsum() - 1).reshape(wanted.shape)[
            slide.sample_blocks[..., 0], slide.sample_blocks[..., 1]
        ]
        tiles = zip(*slide.replay(self.head, wanted), strict=True)
        projected, pixels, means = (np.array(part)[order] for part in tiles)
        with torch.inference_mode():
            joined = (torch.from_numpy(_side_by_side(part)) for part in (projected, pixels))
            probabilities = self._network.decoder(*joined)[:, :-1].softmax(1)
            by_token = F.avg_pool2d(probabilities, OUTPUTS_PER_TOKEN).permute(0, 2, 3, 1).numpy()
        detector = self.head.ood_detector
        ood_scores = detector.scores(means) if detector else np.zeros(order.shape, np.float32)
        return TokenScores(np.log(by_token + _LEAST_PROBABILITY), ood_scores)

    def validate(self) -> None:
        if (data := self._data) and (split := split_regions(data, seed=0)):
            training = dense_fit.decoder_training(data, self.head.extractor.device, seed=0)
            decoders = train_decoders(training, dense_fit.fold_runs(data, split))
            codes = list(map(str, self.numbers))
            self.estimate, _ = cross_validate_maps(
                data, split, decoders, codes, data.spaces, self.head.downsample
            )
        self._data = None

    def classifier(self, classes: Classes) -> Classifier:
        return whole_model(self._study, self._extractor, self, self.head, classes)

    def _decode(self, projected: Floats, pixels: Pixels, present: Floats) -> Floats:
        inputs = [projected, pixels] if present.all() else [projected, pixels, present]
        with torch.inference_mode():
            return np.asarray(self._network(*map(torch.from_numpy, inputs)).contiguous().numpy())


def _token_moments(head: DenseHead) -> Floats | None:
    """The part of a head's second moments that concerns the encoder's tokens, and the final 1."""
    width = head.arrays["project.weight"].shape[1] + 1
    return None if head.moments is None else head.moments[-width:, -width:]


def _side_by_side(tiles: Any) -> Any:
    """Join the tiles of each block (blocks, 2, 2, side, side, channels) into one image."""
    return tiles.swapaxes(2, 3).reshape(len(tiles), 2 * tiles.shape[3], 2 * tiles.shape[4], -1)
