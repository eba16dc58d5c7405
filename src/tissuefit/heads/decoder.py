"""The dense head's network: from an encoder's tokens and the pixels to a class every 4 pixels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tissuefit.common.types import Floats
from tissuefit.features.tiles import DILATIONS, OUTPUTS_PER_TOKEN, PRIOR_WINDOW

_WIDTH, _FINE_WIDTH, _PIXEL_WIDTH = 64, 16, 8
#: These standardise the pixels of stained tissue to a mean near 0 and a spread near 1.
_PIXEL_MEAN, _PIXEL_SPREAD = 173.0, 64.0
#: A class that fills this share of the tissue around a point is not rare there.
_COMMON_SHARE = 0.3


class DecoderOutput(NamedTuple):
    """The two parts of a decoder's logits. Each image is (N, channels, 4H, 4W).

    Attributes:
        convolved: The convolutions' logit for each class, and for empty space.
        linear: The tokens' own logit for each class.
        features: The input of the last convolution.
    """

    convolved: Tensor
    linear: Tensor
    features: Tensor

    @property
    def logits(self) -> Tensor:
        return self.convolved + F.pad(self.linear, (0, 0, 0, 0, 0, 1))


class Decoder(nn.Module):
    """Gives a logit for each class, and a last one for empty space.

    ``project`` acts on each token alone, so mapping applies it as the tokens leave the encoder.
    Its first channels feed the convolutions, and the rest are added straight to the logits. Those
    let ``update`` learn a class that the convolutions cannot tell from the others.

    Attributes:
        prior_strength: How much more evidence a class needs where it is rare in the surroundings.
        has_prior: False if that strength is known to be 0, so that the prior need not be computed.
    """

    prior_strength: Tensor
    has_prior = True

    def __init__(self, token_width: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Linear(token_width, _WIDTH + classes)
        self.context = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation)
            for dilation in DILATIONS
        )
        self.narrow = nn.Conv2d(_WIDTH, _FINE_WIDTH, 1)
        self.edges = nn.Conv2d(3, _PIXEL_WIDTH, 4, stride=2, padding=1)
        self.refine = nn.Conv2d(_FINE_WIDTH + _PIXEL_WIDTH, _FINE_WIDTH, 3, padding=1)
        self.classify = nn.Conv2d(_FINE_WIDTH, classes + 1, 1)
        self.register_buffer("prior_strength", torch.zeros(1))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Decoder:
        with torch.device("meta"):
            decoder = cls(arrays["project.weight"].shape[1], len(arrays["classify.bias"]) - 1)
        decoder.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()}, assign=True)
        decoder.has_prior = bool(arrays["prior_strength"].any())
        return decoder.eval().requires_grad_(False)

    def to_arrays(self) -> dict[str, Floats]:
        return {name: np.array(t.cpu().numpy(), order="C") for name, t in self.state_dict().items()}

    def forward(self, projected: Tensor, pixels: Tensor, present: Tensor | None = None) -> Tensor:
        """Logits (N, classes + 1, 4H, 4W).

        Args:
            projected: Tokens after ``project``, as (N, H, W, channels).
            pixels: The same tissue at half the encoder's resolution, as uint8 (N, 8H, 8W, 3).
            present: 1 for each token that was encoded (N, 1, H, W). The others are treated
                exactly as what lies beyond an image's edge. By default all are present.
        """
        logits = self.paths(projected, pixels, present).logits
        if not self.has_prior:
            return logits
        prior = self.prior_strength * _local_log_prior(logits[:, :-1], present)
        return torch.cat([logits[:, :-1] + prior, logits[:, -1:]], 1)

    def paths(
        self, projected: Tensor, pixels: Tensor, present: Tensor | None = None
    ) -> DecoderOutput:
        """The convolutional and linear parts of the logits. The arguments are as in ``forward``."""
        projected = projected.permute(0, 3, 1, 2)
        tokens = _zero_absent(present, F.relu(projected[:, :_WIDTH]))
        for convolution in self.context:
            tokens = tokens + _zero_absent(present, F.relu(convolution(tokens)))
        narrow = self.narrow(tokens)
        image = (pixels.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_SPREAD
        edges = F.relu(self.edges(_zero_absent(present, image)))
        features = F.relu(self._refined(enlarge(narrow, present), edges, present))
        linear = enlarge(projected[:, _WIDTH:].float(), present)
        return DecoderOutput(self.classify(features).float(), linear, features)

    def _refined(self, context: Tensor, edges: Tensor, present: Tensor | None) -> Tensor:
        """Apply ``refine`` to both inputs. Concatenating them first would double its cost."""
        of_context, of_edges = self.refine.weight.split([_FINE_WIDTH, _PIXEL_WIDTH], 1)
        refined = F.conv2d(_zero_absent(present, context), of_context, self.refine.bias, padding=1)
        return refined + F.conv2d(_zero_absent(present, edges), of_edges, padding=1)


class ProbabilityDecoder(nn.Module):
    """A decoder whose class logits have become probabilities. The logit of empty space stays."""

    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        super().__init__()
        self.decoder = Decoder.from_arrays(arrays)

    def forward(self, projected: Tensor, pixels: Tensor, present: Tensor | None = None) -> Tensor:
        logits = self.decoder(projected, pixels, present)
        return torch.cat([logits[:, :-1].softmax(1), logits[:, -1:]], 1)


def enlarge(tokens: Tensor, present: Tensor | None = None) -> Tensor:
    """Interpolate (N, C, H, W) to the size of the output, between the tokens that are present."""
    if present is None:
        return F.interpolate(tokens, scale_factor=OUTPUTS_PER_TOKEN, mode="bilinear")
    return enlarge(tokens * present) / (enlarge(present) + 1e-9)


def _local_log_prior(logits: Tensor, present: Tensor | None) -> Tensor:
    """0 for each class that is common around a point, and below 0 for one that is rare there."""
    sums = _zero_absent(present, F.avg_pool2d(logits.softmax(1), OUTPUTS_PER_TOKEN))
    sums = F.avg_pool2d(sums, (PRIOR_WINDOW, 1), 1, (PRIOR_WINDOW // 2, 0))
    sums = F.avg_pool2d(sums, (1, PRIOR_WINDOW), 1, (0, PRIOR_WINDOW // 2))
    shares = sums / (sums.sum(1, keepdim=True) + 1e-9)
    return enlarge((shares / _COMMON_SHARE).clamp(0.01, 1).log(), present)


def _zero_absent(present: Tensor | None, values: Tensor) -> Tensor:
    if present is None:
        return values
    factor = values.shape[-1] // present.shape[-1]
    return values * (F.interpolate(present, scale_factor=factor) if factor > 1 else present)
