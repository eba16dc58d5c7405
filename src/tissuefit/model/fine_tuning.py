"""Training an encoder on a training set, for the methods ``finetune`` and ``scratch``."""

from typing import NamedTuple

import numpy as np

from tissuefit.data.example import ImageSource
from tissuefit.features.encoder import EncoderExtractor
from tissuefit.features.extractor import Extractor
from tissuefit.features.methods import PYRAMID
from tissuefit.heads.linear import LinearHead
from tissuefit.model.config import FitConfig
from tissuefit.model.training_set import TrainingSet
from tissuefit.training.patch_store import split_patches, store_patches
from tissuefit.training.settings import History, Training


class FineTuned(NamedTuple):
    """A network after training.

    Attributes:
        validation_images: The images that were held out, and that it did not learn from.
    """

    extractor: EncoderExtractor
    last_layer: LinearHead
    history: History
    validation_images: frozenset[ImageSource]

    def extractor_for(self, config: FitConfig) -> EncoderExtractor:
        """The trained encoder, set up for the configuration's head.

        With any head but its own last layer, it runs on a pyramid, as in the PDBL paper's
        Baseline*+PDBL.
        """
        if config.keeps_last_layer:
            return self.extractor
        levels = PYRAMID if config.levels is None else config.levels
        return self.extractor.rebuilt(int8=config.int8, levels=levels)


def fine_tune(
    training_set: TrainingSet,
    extractor: Extractor,
    config: FitConfig,
    start: LinearHead | None = None,
) -> FineTuned:
    """Train the extractor's only encoder. ``start`` gives the last layer's initial weights."""
    from tissuefit.training.loop import TrainingData, train

    [encoder] = extractor.encoders
    settings, labels = config.training or Training(), training_set.labels()
    store = store_patches(training_set.requests, encoder.patch_size)
    split = split_patches(
        store,
        labels,
        [example.group for example in training_set.examples],
        np.array(training_set.is_original),
        settings.validation,
        balance=config.balance,
        augment=config.augment,
        seed=config.seed,
    )
    trained = train(encoder, TrainingData(store, labels, split), settings, config.seed, start)
    validation_rows = store.owners[split.validation[:, 0]]
    return FineTuned(
        encoder.rebuilt(int8=False, weights=trained.weights),
        trained.head.as_float32(),
        trained.history,
        frozenset(training_set.examples[row].source for row in validation_rows),
    )
