"""Correcting a decoder's last layer with new labels, without the images that it learnt from.

The correction is linear in the decoder's last features and in the encoder's own tokens. It is
fitted to the new labels, with a penalty on how much it would change the logits of the old images.
That penalty needs only the second moments of the old images' features.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tissuefit.common.types import Floats, Ints
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.features.tokens import EncodedCrops
from tissuefit.heads.decoder import Decoder
from tissuefit.training.decoder import class_weights

_MAX_CROPS, _POINTS = 400, 24_000
#: The penalties on the mean squared change of the old logits, and on the correction's own size.
_STIFFNESS, _RIDGE = 0.02, 0.003
#: How far a new class's logit starts below the mean of the others.
NEW_CLASS_HANDICAP = 2.0
_ITERATIONS = 60


class LabelledPoints(NamedTuple):
    """Labelled points. Each has the decoder's last features, then its token, and then a 1."""

    features: Tensor
    logits: Tensor
    labels: Tensor

    def second_moments(self) -> Floats:
        return (self.features.T @ self.features / len(self.features)).numpy()


def sample_points(decoder: Decoder, crops: EncodedCrops, rows: Ints, seed: int) -> LabelledPoints:
    rng, parts = np.random.default_rng(seed), []
    rows = rng.permutation(rows)[:_MAX_CROPS]
    for row in rows.tolist():
        tokens, pixels, labels = (torch.from_numpy(part[row : row + 1]) for part in crops)
        if len(places := torch.nonzero(labels[0] != UNLABELLED)):
            places = places[rng.integers(len(places), size=_POINTS // len(rows))]
            grid = ((places.flip(1) + 0.5) / labels.shape[-1] * 2 - 1)[None, None]
            paths = decoder.paths(decoder.project(tokens.float()), pixels)
            images = paths.logits[:, :-1], paths.features, tokens.float().permute(0, 3, 1, 2)
            logits, last, tokens = (
                F.grid_sample(image, grid, padding_mode="border", align_corners=False)[0, :, 0].T
                for image in images
            )
            features = torch.cat([last, tokens, torch.ones(len(places), 1)], 1)
            parts.append((features, logits, labels[0, places[:, 0], places[:, 1]].long()))
    return LabelledPoints(*map(torch.cat, zip(*parts, strict=True)))


def with_classes(
    arrays: Mapping[str, Floats], old: Sequence[str], new: Sequence[str]
) -> dict[str, Floats]:
    """A decoder's arrays with a logit for each of the ``new`` classes, which include the old."""
    mixing = np.full((len(new), len(old)), 1 / len(old), np.float32)
    known = [new.index(name) for name in old]
    mixing[known] = np.eye(len(old))
    changed = dict(arrays)
    for name, array in arrays.items():
        if name.startswith("project."):
            direct = np.tensordot(mixing, array[-len(old) :], 1)
            changed[name] = np.concatenate([array[: -len(old)], direct])
        elif name.startswith("classify."):
            changed[name] = np.concatenate([np.tensordot(mixing, array[:-1], 1), array[-1:]])
    changed["classify.bias"][np.setdiff1d(range(len(new)), known)] -= NEW_CLASS_HANDICAP
    return changed


def correct_decoder(
    arrays: Mapping[str, Floats], old_moments: Floats, crops: EncodedCrops, rows: Ints, seed: int
) -> Decoder:
    """The decoder of these arrays, corrected to fit the labels of these rows of the crops."""
    decoder = Decoder.from_arrays(arrays)
    points = sample_points(decoder, crops, rows, seed)
    classes, moments = points.logits.shape[1], torch.tensor(old_moments, dtype=torch.float64)
    weights = class_weights(crops.labels, rows, classes)[:classes]
    variances = moments.diagonal() - (moments[-1] ** 2 / moments[-1, -1])
    penalty = _STIFFNESS * moments + torch.diag(_RIDGE * variances.clamp(min=1e-3))
    # In these coordinates the penalty is a plain sum of squares, and few iterations are needed.
    whitening = torch.linalg.inv(torch.linalg.cholesky(penalty)).T.float()
    features = points.features @ whitening
    change = torch.zeros(len(moments), classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(points.logits + features @ change, points.labels, weights)
        value = value + change.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    widths = [decoder.classify.in_channels, decoder.project.in_features, 1]
    of_last, of_tokens, constant = (whitening @ change.detach()).T.split(widths, 1)
    decoder.classify.weight[:-1, :, 0, 0] += of_last
    decoder.project.weight[-classes:] += of_tokens
    decoder.project.bias[-classes:] += constant[:, 0]
    return decoder
