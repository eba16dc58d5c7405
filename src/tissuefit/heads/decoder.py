"""The dense head's network: from an encoder's tokens and the pixels to a class every 4 pixels."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tissuefit.common.types import Floats
from tissuefit.features.geometry import DILATIONS, OUTPUTS_PER_TOKEN

_WIDTH, _FINE_WIDTH, _PIXEL_WIDTH = 64, 16, 8
#: Bring pixel values of stained tissue to a mean near 0 and a spread near 1.
_PIXEL_MEAN, _PIXEL_SPREAD = 173.0, 64.0


class Decoder(nn.Module):
    """Gives a logit for each class, and a last one for empty space.

    ``project`` acts on each token alone, so mapping applies it as the tokens leave the encoder.
    Its first channels feed the convolutions, and the rest are added straight to the logits. Those
    let ``update`` learn a class that the convolutions cannot tell from the others.
    """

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

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> "Decoder":
        with torch.device("meta"):
            decoder = cls(arrays["project.weight"].shape[1], len(arrays["classify.bias"]) - 1)
        decoder.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()}, assign=True)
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
        return self.logits_and_features(projected, pixels, present)[0]

    def logits_and_features(
        self, projected: Tensor, pixels: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As ``forward``, with the features (N, channels, 4H, 4W) that ``classify`` takes."""
        projected = projected.permute(0, 3, 1, 2)
        tokens = _only(present, F.gelu(projected[:, :_WIDTH]))
        for convolution in self.context:
            tokens = tokens + _only(present, F.gelu(convolution(self._dropout(tokens))))
        narrow = self.narrow(self._dropout(tokens))
        image = (pixels.permute(0, 3, 1, 2).float() - _PIXEL_MEAN) / _PIXEL_SPREAD
        edges = F.gelu(self.edges(_only(present, image)))
        joined = torch.cat([enlarge(narrow, present), edges], 1)
        features = F.gelu(self.refine(_only(present, joined)))
        direct = enlarge(F.pad(projected[:, _WIDTH:], (0, 0, 0, 0, 0, 1)), present)
        return self.classify(features) + direct, features

    def _dropout(self, tokens: Tensor) -> Tensor:
        return F.dropout2d(tokens, 0.1, self.training)


class Probabilities(nn.Module):
    """A decoder whose class logits have become probabilities. The logit of empty space stays."""

    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        super().__init__()
        self.decoder = Decoder.from_arrays(arrays)

    def forward(self, projected: Tensor, pixels: Tensor, present: Tensor) -> Tensor:
        logits = self.decoder(projected, pixels, present)
        return torch.cat([logits[:, :-1].softmax(1), logits[:, -1:]], 1)


def enlarge(tokens: Tensor, present: Tensor | None = None) -> Tensor:
    """Interpolate (N, C, H, W) to the size of the output, between the tokens that are present."""
    if present is None:
        return F.interpolate(tokens, scale_factor=OUTPUTS_PER_TOKEN, mode="bilinear")
    return enlarge(tokens * present) / (enlarge(present) + 1e-9)


def _only(present: Tensor | None, values: Tensor) -> Tensor:
    if present is None:
        return values
    factor = values.shape[-1] // present.shape[-1]
    return values * (F.interpolate(present, scale_factor=factor) if factor > 1 else present)
