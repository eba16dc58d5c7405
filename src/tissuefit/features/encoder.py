"""The extractor of one encoder. With a warm cache, nothing here imports PyTorch."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import safetensors.numpy

from tissuefit.common import cache
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, PathLike, Size
from tissuefit.data.patches import MIN_SIDE
from tissuefit.features.network_extractor import NetworkExtractor
from tissuefit.features.recipe import (
    MAX_LEVEL,
    MAX_LEVELS,
    Channels,
    ExtractorInfo,
    Pooling,
    Recipe,
    Scaling,
    WeightsSource,
)
from tissuefit.features.registry import (
    CATALOGUE,
    INT8_ARCHITECTURES,
    canonical_name,
    find_pathology_encoder,
)
from tissuefit.features.synthetic import synthetic_patches
from tissuefit.runtime import devices

if TYPE_CHECKING:
    from torch import nn

    from tissuefit.features.graph import PyramidGraph

#: Part of every cache key. Raise it when a change to this package alters the graph.
GRAPH_VERSION = 1
_RANGE_PATCHES = 16


@dataclass
class EncoderExtractor(NetworkExtractor):
    """Turns patches into the pooled features of one encoder.

    Attributes:
        int8_ranges: The range of each layer's values, or empty for a graph that is not quantised.
        bundled: The encoder's weights as safetensors, if they are not to be downloaded.
        module: The user's own network, which gives the structure for ``bundled``.
    """

    recipe: Recipe
    int8_ranges: dict[str, Floats] = field(default_factory=dict, repr=False)
    bundled: bytes | None = field(default=None, repr=False)
    module: nn.Module | None = field(default=None, repr=False)
    device: str = "auto"

    @classmethod
    def create(
        cls,
        encoder: PathLike | nn.Module,
        levels: Sequence[int],
        patch_size: Size,
        *,
        stages: Sequence[str] | None = None,
        normalisation: tuple[Channels, Channels] | None = None,
        flat: bool = False,
        random_seed: int | None = None,
        int8: bool = True,
        device: str = "auto",
    ) -> EncoderExtractor:
        """Resolve an encoder's name and measure its int8 ranges, without any user's images.

        With a ``random_seed``, its weights are drawn afresh, and none is downloaded.
        ``normalisation`` is ignored for an encoder whose publisher states its own.
        """
        devices.check_device(device)
        check_levels(levels)
        found = CATALOGUE.get(canonical_name(encoder)) if isinstance(encoder, str) else None
        bundled = None
        if random_seed is not None or not (found and found.weights.is_pinned):
            from tissuefit.features.loading import resolve_encoder

            found, bundled, has_own_normalisation = resolve_encoder(encoder, random_seed)
            normalisation = None if has_own_normalisation else normalisation
        mean, std = normalisation or (found.mean, found.std)
        stages = tuple(stages or (found.stages[-1:] if flat else found.stages))
        found = msgspec.structs.replace(found, mean=mean, std=std, stages=stages)
        recipe = Recipe(found, check_levels(levels), patch_size, flat or msgspec.UNSET)
        module = None if isinstance(encoder, str | os.PathLike) else encoder
        return cls(recipe, {}, bundled, module, device).rebuilt(int8=int8)

    def rebuilt(
        self, *, int8: bool, levels: Sequence[int] | None = None, weights: bytes | None = None
    ) -> EncoderExtractor:
        """The same network at other levels or with trained weights. Its int8 ranges are new."""
        encoder = self.recipe.encoder
        if weights is not None:
            encoder = msgspec.structs.replace(encoder, weights=WeightsSource.local(weights))
        sizes = self.recipe.levels if levels is None else check_levels(levels)
        recipe = msgspec.structs.replace(self.recipe, encoder=encoder, levels=sizes)
        extractor = EncoderExtractor(recipe, {}, weights or self.bundled, self.module, self.device)
        is_safe_in_int8 = encoder.architecture in INT8_ARCHITECTURES and encoder.library == "timm"
        if int8 and is_safe_in_int8 and not find_pathology_encoder(encoder.weights.repository):
            extractor.int8_ranges = extractor._measure_int8_ranges()
        return extractor

    @property
    def patch_size(self) -> Size:
        return self.recipe.patch_size

    @property
    def is_flat(self) -> bool:
        return bool(self.recipe.flat)

    @property
    def is_cacheable(self) -> bool:
        return self.module is None

    @property
    def scaling(self) -> Scaling:
        """Flat features come from one layer and share a scale. Those of several stages do not."""
        return "none" if self.is_flat else "standard"

    @property
    def encoders(self) -> Sequence[EncoderExtractor]:
        return [self]

    @property
    def poolings(self) -> Sequence[Pooling]:
        return []

    def describe(self) -> ExtractorInfo:
        encoder = self.recipe.encoder
        published = find_pathology_encoder(encoder.weights.repository)
        return ExtractorInfo(
            encoder=encoder.weights.repository or encoder.architecture,
            stages=list(encoder.stages),
            levels=list(self.recipe.levels),
            int8=bool(self.int8_ranges),
            bundled=self.bundled is not None,
            licence=published[1].licence if published else None,
        )

    def weights(self) -> bytes:
        """The encoder's weights, as safetensors."""
        if self.bundled is not None:
            return self.bundled
        from tissuefit.features.weights import download

        return download(self.recipe.encoder)

    @property
    def identity(self) -> str:
        content = msgspec.json.encode((GRAPH_VERSION, self.recipe))
        return hashlib.sha256(content + safetensors.numpy.save(self.int8_ranges)).hexdigest()

    def build(self, rounding: bool = False) -> PyramidGraph:
        from tissuefit.features import quantization
        from tissuefit.features.graph import PyramidGraph
        from tissuefit.features.networks import networks_for

        name = self.recipe.encoder.architecture
        if self.recipe.encoder.library == "user" and self.module is None:
            raise TissuefitError(
                f"This model was fitted on your own torch module, {name}, and a model file holds "
                f"no code. Open it in Python: tissuefit.load(path, encoder={name}())."
            )
        networks = networks_for(self.recipe, self.bundled, self.module)
        problem = f"The encoder {name} cannot run at levels {list(self.recipe.levels)}"
        kinds = RuntimeError, AssertionError, AttributeError, ValueError
        with explain_errors(problem, "Choose other levels or stages.", *kinds):
            graph = PyramidGraph(self.recipe, networks)
        if self.int8_ranges:
            quantization.quantize(graph, self.int8_ranges, rounding=rounding)
        return graph

    def _measure_int8_ranges(self) -> dict[str, Floats]:
        recipe = msgspec.structs.replace(self.recipe, patch_size=(224, 224))
        plain = EncoderExtractor(recipe, bundled=self.bundled)
        file = cache.entry_path(".safetensors", plain.identity)
        try:
            return safetensors.numpy.load_file(file)
        except OSError, safetensors.SafetensorError:
            with progress("Preparing the encoder"):
                from tissuefit.features import quantization

                patches = synthetic_patches(_RANGE_PATCHES, recipe.patch_size)
                int8_ranges = quantization.measure_ranges(plain.build(), patches)
        cache.store(file, safetensors.numpy.save(int8_ranges))
        return int8_ranges


def check_levels(levels: Sequence[int]) -> tuple[int, ...]:
    sizes = np.atleast_1d(levels).tolist()
    valid = (isinstance(size, int) and MIN_SIDE <= size <= MAX_LEVEL for size in sizes)
    if not 0 < len(sizes) <= MAX_LEVELS or not all(valid):
        raise TissuefitError(
            f"{argument('levels', sizes)}: give 1 to {MAX_LEVELS} whole numbers "
            f"from {MIN_SIDE} to {MAX_LEVEL}, such as 224, 160 and 112."
        )
    return tuple(sizes)
