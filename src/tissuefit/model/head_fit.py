"""The one path from features and labels to a calibrated patch classifier.

``fit``, ``update``, ``compare`` and the studio all end in ``fit_calibrated_head``.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tissuefit.common.cores import limit_library_threads
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints
from tissuefit.features.recipe import Scaling
from tissuefit.heads.choices import PDBL, ClassifierSpec, Network, Ridge
from tissuefit.heads.linear import Head
from tissuefit.heads.ood import OODDetector
from tissuefit.heads.ridge import fit_pdbl_head, fit_ridge_head
from tissuefit.model.config import FitConfig
from tissuefit.model.estimates import AccuracyEstimate
from tissuefit.model.fine_tuning import FineTuned
from tissuefit.model.ood import InDistribution, fit_ood_detector
from tissuefit.model.suspects import SuspectLabel
from tissuefit.model.synthetic import Mixtures, Variations
from tissuefit.model.training_set import EncodedSet
from tissuefit.model.validation import HeadSolver, Samples, validate


class CalibratedHead(NamedTuple):
    """A fitted head with its out-of-distribution detector, accuracy estimate and suspect labels."""

    head: Head
    ood_detector: OODDetector | None
    expected: AccuracyEstimate | None
    suspects: Sequence[SuspectLabel]


def fit_calibrated_head(
    samples: Samples,
    solver: HeadSolver,
    in_distribution: InDistribution | None,
    earlier_detector: OODDetector | None = None,
    *,
    seed: int = 0,
    ranks_labels: bool = True,
) -> CalibratedHead:
    """Fit a head, cross-validate and calibrate it, and fit its out-of-distribution detector.

    Args:
        in_distribution: The features that the detector must accept. With None, there is no
            detector.
        earlier_detector: A detector to extend, in place of fitting a new one.
        ranks_labels: Whether to list the labels that are worth checking.
    """
    head = solver.fit(samples.features, samples.labels)
    with progress("Testing on held-out patches"):
        validation = validate(samples, solver, seed, ranks_labels=ranks_labels)
        detector = in_distribution and fit_ood_detector(in_distribution, earlier_detector)
    if solver.is_calibrated:
        head = head.with_inverse_temperature(validation.inverse_temperature)
    return CalibratedHead(head, detector, validation.expected, validation.suspects)


def solver_for(
    config: FitConfig, encoded: EncodedSet, fine_tuned: FineTuned | None, full_size: int
) -> HeadSolver:
    """The solver of a configuration's classifier. ``full_size`` is the number of samples."""
    spec = config.classifier_spec

    def fit(features: Floats, labels: Ints, spec: ClassifierSpec = spec) -> Head:
        if not np.isfinite(features.sum()):
            raise TissuefitError(
                f"{config.name} gives features that are not finite. Check its weights."
            )
        if fine_tuned and isinstance(spec, Network):
            return fine_tuned.last_layer
        return fit_head(spec, features, labels, encoded.extractor.scaling, config.seed, full_size)

    fit_ridge = None if isinstance(spec, Ridge) else partial(fit, spec=Ridge())
    if not fine_tuned:
        return HeadSolver(fit, fit_ridge)
    sources = (example.source for example in encoded.training_set.examples)
    return HeadSolver(
        fit, fit_ridge, np.array([s in fine_tuned.validation_images for s in sources])
    )


def in_distribution_for(
    encoded: EncodedSet, samples: Samples, variations: Variations, mixtures: Mixtures
) -> InDistribution:
    """The training patches, with their variations and mixtures."""
    return InDistribution(
        encoded.features,
        samples.labels[samples.synthetic_count :],
        samples.neighbourhoods,
        samples.groups(),
        variations,
        mixtures.features,
    )


def fit_head(
    spec: ClassifierSpec,
    features: Floats,
    labels: Ints,
    scaling: Scaling,
    seed: int,
    full_size: int,
) -> Head:
    limit_library_threads()
    if isinstance(spec, Ridge):
        ridges = None if spec.alpha is None else np.array([spec.alpha])
        return fit_ridge_head(features, labels, ridges)[0].as_float32()
    if isinstance(spec, PDBL):
        return fit_pdbl_head(features, labels, spec.components, spec.alpha, full_size).as_float32()
    # scikit-learn takes a second to import, and only these classifiers need it.
    from tissuefit.heads.conventional import fit_conventional_head

    return fit_conventional_head(spec, features, labels, scaling, seed)
