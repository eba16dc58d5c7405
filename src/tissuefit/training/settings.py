"""How a network is trained, and the record of it. Nothing here imports PyTorch."""

import math
from dataclasses import dataclass
from numbers import Integral

from msgspec import Struct

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError

LAYERWISE = "layerwise"


@dataclass(frozen=True)
class Training:
    """How the methods ``finetune`` and ``scratch`` train their network.

    The defaults are the PDBL paper's: stochastic gradient descent with a momentum of 0.9.

    Args:
        epochs: The number of passes over the training patches.
        learning_rate: The optimiser's step size.
        batch_size: The number of patches in each step.
        layers: ``"all"``, a number of last stages to train, or ``"layerwise"``. That starts with
            the classifier alone, and frees one more stage in each equal share of the epochs.
        validation: The share of the data that is held out to choose the best epoch, by group where
            that is possible. With 0, all of it trains and the last epoch is kept.

    Raises:
        TissuefitError: If a value is out of range.

    Example:
        >>> tissuefit.Training(epochs=10, layers=2).batch_size
        20
    """

    epochs: int = 50
    learning_rate: float = 0.001
    batch_size: int = 20
    layers: str | int = "all"
    validation: float = 0.2

    def __post_init__(self) -> None:
        if not (isinstance(self.epochs, Integral) and self.epochs > 0):
            self._refuse("epochs", "a number from 1")
        if not 0 < self.learning_rate < math.inf:
            self._refuse("learning_rate", "a number above 0")
        if not (isinstance(self.batch_size, Integral) and self.batch_size > 1):
            self._refuse("batch_size", "a number from 2")
        if self.layers not in {"all", LAYERWISE} and not str(self.layers).isdecimal():
            self._refuse("layers", "all, layerwise, or a number of last stages")
        if not 0 <= self.validation <= 0.5:
            self._refuse("validation", "a share from 0 to 0.5")

    def _refuse(self, name: str, wanted: str) -> None:
        raise TissuefitError(f"{argument(name, getattr(self, name))}: give {wanted}.")

    def free_stages(self, epoch: int, stages: int) -> int | None:
        """How many of the last stages train in this epoch, or None for the whole network.

        Epochs are counted from 0.
        """
        if self.layers == "all":
            return None
        if self.layers != LAYERWISE:
            return min(int(self.layers), stages)
        free = math.ceil((epoch + 1) * (stages + 1) / self.epochs) - 1
        return None if free == stages else free


class Epoch(Struct):
    loss: float
    accuracy: float
    validation_loss: float | None
    validation_accuracy: float | None
    seconds: float


class History(Struct):
    """The learning curves, which a model file keeps."""

    epochs: list[Epoch]
    #: The epoch whose weights were kept, from 1.
    kept: int
    #: How the validation images were held out: "by group", "by image" or "none".
    validation: str
    precision: str
