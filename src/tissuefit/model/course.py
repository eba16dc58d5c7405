"""Labelled data made ready to learn from, and the two ways of learning from it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats, Ints
from tissuefit.data import restaining
from tissuefit.data.augmenting import VARIANTS, undersample
from tissuefit.data.example import Example
from tissuefit.data.labelled import LabelledSet
from tissuefit.data.oversampling import oversample
from tissuefit.data.patches import Item
from tissuefit.data.splitting import number
from tissuefit.features.extractor import Extractor
from tissuefit.features.handcrafted import Handcrafted
from tissuefit.features.methods import PYRAMID, AnyExtractor
from tissuefit.heads.linear import Head, LinearHead
from tissuefit.model.plan import Plan
from tissuefit.slides.stain import Method, Stain
from tissuefit.training.settings import History, Training


class Course(NamedTuple):
    """Training images, each with how to read it. Those that are not ``given`` are our copies."""

    examples: list[Example]
    items: list[Item]
    given: list[bool]
    stain: Stain | None = None

    @classmethod
    def of(
        cls,
        labelled: LabelledSet,
        stain: Stain | Method | None = None,
        not_ink: Collection[str] = (),
        seed: int = 0,
    ) -> Course:
        size = labelled.geometry.patch_size
        examples = [*labelled.examples, *oversample(labelled.examples, seed)]
        items, target = labelled._replace(examples=examples).items(), None
        if stain:
            slides = restaining.slides_of(examples)
            items, target = restaining.normalise(items, slides, size, stain, not_ink)
        return cls(examples, items, [n < len(labelled.examples) for n in range(len(items))], target)

    @property
    def classes(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    def labels(self, classes: Sequence[str] | None = None) -> Ints:
        codes = {name: code for code, name in enumerate(classes or self.classes)}
        return np.array([codes[example.label] for example in self.examples], int)

    def originals(self) -> Ints:
        """A number for each image, which its augmented copies share."""
        return number([example.source for example in self.examples])

    def subset(self, rows: Sequence[int] | Ints) -> Course:
        examples, items = [self.examples[n] for n in rows], [self.items[n] for n in rows]
        return Course(examples, items, [self.given[n] for n in rows], self.stain)

    def for_head(self, plan: Plan) -> Course:
        """Balanced and then augmented, as far as the plan asks."""
        course = self.subset(undersample(self.labels(), plan.seed)) if plan.balance else self
        if not plan.augment:
            return course
        variants = range(len(VARIANTS))
        return Course(
            course.examples * len(variants),
            [item._replace(variant=variant) for variant in variants for item in course.items],
            [given and not variant for variant in variants for given in course.given],
            self.stain,
        )


class Taught(NamedTuple):
    """A network after training."""

    extractor: Extractor
    last_layer: LinearHead
    history: History
    #: The images that it did not learn from.
    unseen: frozenset[object]

    def extractor_for(self, plan: Plan) -> Extractor:
        """Another head plugs onto the trained encoder over the pyramid: Baseline*+PDBL."""
        if plan.keeps_last_layer:
            return self.extractor
        levels = PYRAMID if plan.levels is None else plan.levels
        return self.extractor.remade(int8=plan.int8, levels=levels)


def teach(
    course: Course, extractor: AnyExtractor, plan: Plan, start: LinearHead | None = None
) -> Taught:
    """Train a network. ``start`` is a last layer to go on from."""
    from tissuefit.training import loop, pool

    assert isinstance(extractor, Extractor)
    settings, labels = plan.training or Training(), course.labels()
    patches = pool.decode(course.items, extractor.patch_size)
    groups = [example.group for example in course.examples]
    split = pool.split(
        patches,
        labels,
        groups,
        np.array(course.given),
        settings.validation,
        balance=plan.balance,
        augment=plan.augment,
        seed=plan.seed,
    )
    weights, last_layer, history = loop.train(
        extractor, patches, labels, split, settings, plan.seed, start
    )
    unseen = frozenset(course.examples[n].source for n in patches.owners[split.validation[:, 0]])
    trained = extractor.remade(int8=False, weights=weights)
    return Taught(trained, last_layer.as_float32(), history, unseen)


def head_for(
    plan: Plan, extractor: AnyExtractor, features: Floats, labels: Ints, whole: int | None = None
) -> Head:
    """``whole`` is as for ``fit_head``."""
    # SciPy and scikit-learn take a second to import, and only fitting needs them.
    from tissuefit.heads.fitting import Scaling, fit_head

    if not np.isfinite(features.sum()):
        raise TissuefitError(f"{plan.name} gives features that are not finite. Check its weights.")
    # Flat features are one layer's, on one scale already. The others mix very different scales.
    scaling: Scaling = "none" if extractor.is_flat else "standard"
    if isinstance(extractor, Handcrafted):
        scaling = "range"
    return fit_head(plan.choice, features, labels, scaling, plan.seed, whole)
