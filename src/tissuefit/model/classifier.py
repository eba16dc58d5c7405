"""A fitted classifier, and its predictions for loose images."""

import hashlib
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tissuefit.common.colours import Colour, assign_colours
from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import staged_file, write_csv
from tissuefit.common.types import Floats, PathLike
from tissuefit.data.example import Source, file_of, name_of
from tissuefit.data.labelled import Geometry
from tissuefit.data.patches import Item, check_recorded_scale
from tissuefit.data.restaining import normalise
from tissuefit.features.images import encode
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.familiarity import Familiarity, trust
from tissuefit.heads.linear import Head, LinearHead
from tissuefit.model.colours import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.model.expectation import Expectation
from tissuefit.model.fingerprints import Fingerprints
from tissuefit.model.memory import Memory
from tissuefit.model.suspects import Suspect
from tissuefit.runtime.program import Runner
from tissuefit.slides.scale import check_stated, step_for
from tissuefit.training.settings import History


@dataclass(frozen=True)
class Predictions:
    """What a model says of some images.

    Attributes:
        paths: Each image's file or slide, or None for one that was passed in memory.
        probabilities: (images, classes), with columns in the order of ``classes``.
        unfamiliarity: How unlike the training images each is. Above 1 it is unfamiliar, and its
            label is a guess. None for a model that does not measure this.
    """

    paths: list[Path | None]
    classes: tuple[str, ...]
    probabilities: Floats
    unfamiliarity: Floats | None = None

    def subset(self, rows: Sequence[int]) -> Predictions:
        scores = None if self.unfamiliarity is None else self.unfamiliarity[rows]
        paths = [self.paths[row] for row in rows]
        return Predictions(paths, self.classes, self.probabilities[rows], scores)

    def merged(self, names: Sequence[str]) -> Predictions:
        """With each class renamed to its entry in ``names``. Those of one name are summed."""
        classes = tuple(dict.fromkeys(names))
        membership = np.equal.outer(names, classes)
        return replace(self, classes=classes, probabilities=self.probabilities @ membership)

    @property
    def unfamiliar(self) -> int:
        """How many of the images are unfamiliar."""
        return 0 if self.unfamiliarity is None else int(np.sum(self.unfamiliarity > 1))

    @property
    def labels(self) -> list[str]:
        """The most probable class of each image."""
        return [self.classes[index] for index in self.probabilities.argmax(1)]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a CSV table: ``path,label,prob_<class>...,unfamiliarity``."""
        header = ["path", "label", *(f"prob_{name}" for name in self.classes), "unfamiliarity"]
        scores = repeat(None) if self.unfamiliarity is None else self.unfamiliarity.round(4)
        rows = zip(self.paths, self.labels, self.probabilities.round(6), scores, strict=False)
        with staged_file(Path(path), overwrite=overwrite) as scratch:
            write_csv(scratch, header, ([str(f or ""), label, *p, u] for f, label, p, u in rows))


@dataclass(frozen=True)
class Classifier:
    """Features, a head on them, and what is known of the training data.

    Attributes:
        choice: The classifier, with any settings.
        counts: The number of training images in each class, in the head's order.
        mpp: The scale of the training images, if it was stated.
        head: Says which class a window is.
        area_head: Says how much of a window each class fills.
        memory: What ``update`` needs to merge in more data, if it was kept.
        history: The learning curves, if the encoder was trained.
        familiarity: Says how unlike the training images a window is.
        suspects: The training images, with the most doubtful label first. No file holds them.
        stated_colours: The colours that the labels gave to classes.
        dense: Draws the maps, if there is one. Otherwise ``head`` does, a window at a time.
        has_full_id: False for an older file, whose ``id`` covers only its features and heads.
    """

    method: str
    choice: str
    counts: dict[str, int]
    mpp: float | None
    extractor: AnyExtractor
    head: Head
    area_head: LinearHead
    trained_on: Fingerprints
    colours: ColourPolicy
    augmented: bool = False
    memory: Memory | None = None
    history: History | None = None
    familiarity: Familiarity | None = None
    expected: Expectation | None = None
    suspects: Sequence[Suspect] = ()
    stated_colours: Mapping[str, Colour] = field(default_factory=dict)
    dense: DenseHead | None = None
    has_full_id: bool = True

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.extractor.patch_size, self.mpp)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.counts)

    @property
    def class_colours(self) -> dict[str, Colour]:
        """Each class's colour in maps and reports, in the order of ``classes``."""
        stated = self.stated_colours
        return assign_colours(self.classes, {n: stated[n] for n in self.classes if n in stated})

    @property
    def grid(self) -> int:
        """The cells along a patch's side that can be scored alone. Only a linear head has many."""
        return self.runner().grid if isinstance(self.head, LinearHead) else 1

    @cached_property
    def id(self) -> str:
        """A short name by which results can be traced to the model. It never changes."""
        return (self.identity if self.has_full_id else self._hash_of_heads())[:12]

    @cached_property
    def identity(self) -> str:
        """A hash of all that shapes the model's output. Only maps that share it can be pooled."""
        settings = float(self.head.sharpness), self.colours, self.class_colours
        digest = hashlib.sha256(msgspec.json.encode((self._hash_of_heads(), settings)))
        digest.update(self.area_head.content())
        encoders = getattr(self.extractor, "members", [self.extractor])
        calibrations = [getattr(encoder, "calibration", {}) for encoder in encoders]
        for arrays in (vars(self.familiarity) if self.familiarity else {}, *calibrations):
            for name in sorted(arrays):
                digest.update(np.asarray(arrays[name], np.float32).tobytes())
        return digest.hexdigest()[:16]

    def _hash_of_heads(self) -> str:
        recipe = getattr(self.extractor, "recipe", self.extractor)
        described = msgspec.json.encode((recipe, self.classes, self.mpp))
        dense = self.dense.identity.encode() if self.dense else b""
        return hashlib.sha256(described + self.head.content() + dense).hexdigest()

    def for_workers(self) -> Classifier:
        """Without what mapping never reads, and would be slow to send."""
        return replace(self, memory=None, suspects=())

    def runner(self) -> Runner:
        """The compiled graph, checked against the head."""
        runner: Runner = self.extractor.runner
        if runner.width != self.head.width:
            raise TissuefitError(
                f"The model's head takes {self.head.width} features, but its encoder gives "
                f"{runner.width}. The file was altered: fit the model again."
            )
        return runner

    def predict(self, sources: Sequence[Source], mpp: float | None, one_slide: bool) -> Predictions:
        """For loose images, whose stain is measured only if they are all from ``one_slide``."""
        check_stated(mpp)
        if mpp is None:
            check_recorded_scale(sources, self.mpp)
        step = None if mpp is None else step_for(name_of(sources[0]), mpp, self.mpp)
        items = [Item(source, step) for source in sources]
        return self.classify(items, [one_slide or None] * len(items))[0]

    def classify(
        self, items: Sequence[Item], slides: Sequence[Hashable]
    ) -> tuple[Predictions, list[bytes | None]]:
        """Predictions, and the hash of each image's pixels. ``slides`` says which share a stain."""
        self.runner()
        if self.colours.stain:
            if unknown := sum(slide is None for slide in slides):
                warnings.warn(
                    f"The stain of {unknown} images was not normalised, as their slide is not "
                    "known. Give groups to evaluate, or --one-slide to predict.",
                    stacklevel=2,
                )
            size = self.geometry.patch_size
            items, _ = normalise(items, slides, size, self.colours.stain, self.colours.not_ink)
        scores, strange, digests = [], [], []
        for features, digest in encode(self.extractor, items):
            scores.append(self.head.scores(features))
            strange.append(self.unfamiliarity(features))
            digests.append(digest)
        paths, unfamiliarity = [file_of(item.source) for item in items], np.array(strange, float)
        probabilities = self.head.probabilities(np.array(scores) * trust(unfamiliarity)[:, None])
        measured = unfamiliarity if self.familiarity else None
        return Predictions(paths, self.classes, probabilities, measured), digests

    def unfamiliarity(self, features: Floats) -> Floats:
        """From features (..., D). A model that does not measure it finds all familiar."""
        known = self.familiarity
        return known.scores(features) if known else np.zeros(features.shape[:-1], np.float32)

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "identity": self.identity,
            "method": self.method,
            "classifier": self.choice,
            "classes": list(self.classes),
            "colors": [list(colour) for colour in self.class_colours.values()],
            "training_images": list(self.counts.values()),
            "training_groups": len(self.trained_on.groups),
            "training_slides": len(self.trained_on.slides),
            "mpp": self.mpp,
            "patch_size": list(self.extractor.patch_size),
            **self.extractor.describe(),
            "features": self.head.width,
            "dense_head": self.dense and self.dense.extractor.describe()["encoder"],
            "icc_profiles": self.colours.icc,
            "stain": self.colours.stain and self.colours.stain.method,
            "not_ink": list(self.colours.not_ink),
            "can_merge": self.memory is not None,
            "epochs": self.history and len(self.history.epochs),
            "marks_unfamiliar": self.familiarity is not None,
            "expected": self.expected and msgspec.to_builtins(self.expected),
        }
