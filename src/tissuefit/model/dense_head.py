"""The dense head, which gives a class to every few pixels of a map."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import safetensors.numpy

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats, Size
from tissuefit.data.labelled import PatchGeometry
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.tiles import (
    PIXELS_PER_TOKEN,
    REACH,
    REACH_WITHOUT_PRIOR,
    TILE,
    TOKENS_PER_TILE,
)
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.heads.ood import OODDetector
from tissuefit.runtime import devices
from tissuefit.runtime.program import CompiledDecoder, DecoderProgram, Runner

if TYPE_CHECKING:
    from torch import nn

#: Part of the decoder's cache key. Raise it when a change to this package alters its graph.
_GRAPH_VERSION = 4
#: The microns per pixel at which the encoder sees tissue, unless the model's scale is coarser.
_MPP = 1.0


def dense_downsample_for(geometry: PatchGeometry) -> float:
    """How many of the model's pixels span one pixel of the dense head.

    With no scale, a patch of 224 pixels or more is taken to be at the usual 0.5 microns per pixel.
    """
    if geometry.mpp:
        return max(_MPP / geometry.mpp, 1.0)
    return float(np.clip(min(geometry.patch_size) / TILE, 1, 2))


@dataclass(frozen=True)
class DenseHead:
    """An encoder of tiles, and the decoder that was trained on its tokens.

    Attributes:
        downsample: How many of the model's pixels span one pixel of this head.
        arrays: The weights of a ``heads.decoder.Decoder``.
        ood_detector: Scores a tile by its mean token.
        moments: The second moments of the training features, which ``update`` needs.
    """

    extractor: EncoderExtractor
    downsample: float
    arrays: dict[str, Floats] = field(repr=False)
    spaces: SpaceCounts = field(repr=False)
    ood_detector: OODDetector | None = field(repr=False)
    moments: Floats | None = field(repr=False)

    @cached_property
    def identity(self) -> str:
        """A hash that changes whenever the head's maps would."""
        parts = [
            self.arrays,
            vars(self.spaces),
            vars(self.ood_detector) if self.ood_detector else {},
        ]
        digest = hashlib.sha256(msgspec.json.encode((self.extractor.recipe, self.downsample)))
        for part in parts:
            digest.update(safetensors.numpy.save({k: np.ascontiguousarray(part[k]) for k in part}))
        return digest.hexdigest()

    @property
    def footprint(self) -> Size:
        """The size of a tile, in the model's pixels."""
        return round(TILE * self.downsample), round(TILE * self.downsample)

    @property
    def reach(self) -> int:
        """No output depends on a token that is further away than this."""
        return REACH if np.any(self.arrays.get("prior_strength")) else REACH_WITHOUT_PRIOR

    def encoder(self) -> Runner:
        """The compiled encoder, after checking that its tokens are those that the decoder takes."""
        runner = self.extractor.runner
        if (runner.grid, runner.width) != (TOKENS_PER_TILE, self.arrays["project.weight"].shape[1]):
            raise TissuefitError(
                "The model's decoder does not take the tokens that its encoder gives. The file was "
                "altered: fit the model again."
            )
        return runner

    @cached_property
    def decoder(self) -> CompiledDecoder:
        """``heads.decoder.ProbabilityDecoder``, compiled for a ``blank_block`` of any size."""
        example, free_axes = self.blank_block(REACH, REACH + 1), ((1, 2), (1, 2), (2, 3))
        network = DecoderProgram(
            self._build, example, free_axes, f"{_GRAPH_VERSION}-{self.identity}"
        )
        return devices.compile_decoder(network, self.extractor.device)

    def compile(self) -> None:
        """Compile the encoder and the decoder now, and not on first use."""
        self.encoder()
        _ = self.decoder

    def blank_block(self, height: int, width: int) -> tuple[Any, Any, Any]:
        """The decoder's inputs for this many absent tokens: projections, pixels and presence."""
        return (
            np.zeros((1, height, width, len(self.arrays["project.bias"])), np.float32),
            np.zeros((1, height * PIXELS_PER_TOKEN, width * PIXELS_PER_TOKEN, 3), np.uint8),
            np.zeros((1, 1, height, width), np.float32),
        )

    def _build(self) -> nn.Module:
        from tissuefit.heads.decoder import ProbabilityDecoder

        try:
            return ProbabilityDecoder(self.arrays).eval()
        except RuntimeError as error:
            raise TissuefitError(
                "The model's decoder has the wrong layers. The file was altered: fit the model "
                "again."
            ) from error

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "decoder"}
