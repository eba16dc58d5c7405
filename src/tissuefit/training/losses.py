"""A decoder's losses: for its labels, for empty space, and for the tissue around strokes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tissuefit.data.label_raster import UNLABELLED
from tissuefit.features.tiles import OUTPUTS_PER_TOKEN, PIXELS_PER_TOKEN
from tissuefit.heads.empty_space import GLASS_BRIGHTNESS, PALE_BRIGHTNESS, SPARSE_BELOW

_AFFINITY_TEMPERATURE = 0.1
#: The probability above which the teacher's prediction becomes a pseudo-label.
_SURE_ABOVE = 0.9


class Targets(NamedTuple):
    """A batch's labels. The axis of length 4 holds the pixels that one output covers.

    Attributes:
        labels: (N, 4, H, W).
        brightness: The darkest channel of the same pixels.
        is_sparse: For each crop (N, 1, 1, 1), whether most of its stained tissue is unlabelled.
    """

    labels: Tensor
    brightness: Tensor
    is_sparse: Tensor


def targets_of(labels: Tensor, pixels: Tensor) -> Targets:
    darkest = torch.minimum(torch.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    labels, brightness = (
        F.pixel_unshuffle(image[:, None], PIXELS_PER_TOKEN // OUTPUTS_PER_TOKEN)
        for image in (labels, darkest)
    )
    is_labelled = labels != UNLABELLED
    labelled, tissue = (
        part.sum((1, 2, 3), keepdim=True)
        for part in (is_labelled, is_labelled | (brightness <= PALE_BRIGHTNESS))
    )
    return Targets(labels, brightness, labelled < SPARSE_BELOW * tissue)


def cross_entropy(logits: Tensor, targets: Targets, class_weights: Tensor) -> Tensor:
    """The weighted mean over the labelled pixels."""
    labels = targets.labels.long()
    weights = class_weights[labels]
    logs = logits.contiguous().log_softmax(1).gather(1, labels.clamp(max=logits.shape[1] - 1))
    return -(weights * logs).sum() / (weights.sum() + 1)


def empty_space(logit: Tensor, targets: Targets) -> Tensor:
    """Binary cross-entropy for the logit of empty space.

    No labelled pixel is empty. Among complete labels, a pale unlabelled pixel was left out on
    purpose and is empty, while a dark one may be tissue of no class and is ignored. Among sparse
    labels, an unlabelled pixel is empty if it is as bright as glass, and is tissue otherwise.
    """
    labels, brightness, is_sparse = targets
    is_unlabelled = labels == UNLABELLED
    threshold = torch.where(is_sparse, GLASS_BRIGHTNESS, PALE_BRIGHTNESS).to(brightness.dtype)
    is_empty = is_unlabelled & (brightness > threshold)
    is_tissue = ~is_empty & (is_sparse | ~is_unlabelled)
    empty, tissue = is_empty.float().mean(1), is_tissue.float().mean(1)
    return ((empty + tissue) * F.softplus(logit) - empty * logit).mean()


def affinity(logits: Tensor, tokens: Tensor, targets: Targets) -> Tensor:
    """How often a token's class differs from that of the tokens most like it in its crop.

    This carries a stroke's label to the tissue around it. Crops with complete labels add nothing.
    """
    deepest = tokens[..., tokens.shape[-1] // 2 :].flatten(1, 2)
    deepest = F.normalize(deepest - deepest.mean(1, keepdim=True), dim=-1)
    similarity = deepest @ deepest.transpose(1, 2) / _AFFINITY_TEMPERATURE
    similarity.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    probabilities = F.avg_pool2d(logits.contiguous().softmax(1), OUTPUTS_PER_TOKEN).flatten(2)
    agreement = (probabilities @ similarity.softmax(-1).transpose(1, 2) * probabilities).sum(1)
    return ((1 - agreement) * targets.is_sparse.flatten(1)).mean()


def pseudo_labels(logits: Tensor, teacher_logits: Tensor, targets: Targets) -> Tensor:
    """Cross-entropy against the teacher's confident predictions, in crops with sparse labels."""
    confidence, predictions = teacher_logits.contiguous().softmax(1).max(1, keepdim=True)
    is_used = (confidence > _SURE_ABOVE) & targets.is_sparse
    return -(is_used * logits.contiguous().log_softmax(1).gather(1, predictions)).mean()
