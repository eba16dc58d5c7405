"""The search behind ``auto`` and ``fast``: features, heads, and adapting to a slide without labels.

This chooses settings, so it reads only the choosing half of Kather 2016 and of LC25000. Features
are cached, so a new candidate costs only its own.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tissuefit
from benchmarks import splits
from benchmarks.datasets import encoded, features_of, halves
from benchmarks.measure import header, machine, row
from tissuefit.data.patches import ImageRequest, typical_size
from tissuefit.features.ensemble import EnsembleExtractor, EnsembleMember
from tissuefit.features.recipe import Pooling

COLON, LUNG = halves("kather2016")[0], halves("lc25000")[0][::2]
MEANS, MAGNITUDES, MIRRORED = Pooling(), Pooling(True), Pooling(True, True)
DINO, DINOV2 = (
    EnsembleMember("dino_small", 112, MIRRORED),
    EnsembleMember("dinov2_small", 112, MAGNITUDES),
)
RESNET = EnsembleMember("resnet18", 224, MEANS)
BEST = DINO, DINOV2, RESNET
FEATURES = {
    "DINO, 3 blocks": [
        EnsembleMember("dino_small", 112, MAGNITUDES, ("blocks.0", "blocks.1", "blocks.2"))
    ],
    "DINO, 6 blocks": [
        EnsembleMember("dino_small", 112, MAGNITUDES, ("blocks.1", "blocks.3", "blocks.5"))
    ],
    "DINO, means only": [EnsembleMember("dino_small", 112, MEANS)],
    "DINO, with magnitudes (fast)": [EnsembleMember("dino_small", 112, MAGNITUDES)],
    "DINO, also mirrored": [DINO],
    "DINO at 224 px": [EnsembleMember("dino_small", 224, MAGNITUDES)],
    "DINOv2": [DINOV2],
    "ResNet18": [RESNET],
    "DINO + DINOv2": [DINO, DINOV2],
    "DINO + ResNet18": [DINO, RESNET],
    "DINO + DINOv2 + ResNet18 (auto)": BEST,
    "auto + DINO at 224 px": [*BEST, EnsembleMember("dino_small", 224, MAGNITUDES)],
    "auto + colour and texture": [*BEST, "handcrafted"],
}
TRIALS = {
    "Kather, random": [partial(splits.random_splits, COLON, COLON, n) for n in (30, 80)],
    "Kather, by slide": [partial(splits.slide_splits, COLON, COLON, n) for n in (30, 100)],
    "LC25000, by group": [partial(splits.group_splits, LUNG, LUNG, 30)],
}


@cache
def features(part):
    found = {}
    for rows in (COLON, LUNG):
        if isinstance(part, str):
            found |= features_of(rows, method=part)
        else:
            files = [Path(row["path"]) for row in rows]
            extractor = EnsembleExtractor.create(
                [part], typical_size(files[:9]), int8=True, device="auto"
            )
            found |= encoded(extractor, [ImageRequest(file, 1) for file in files])
    return found


def joined(parts):
    return {path: np.hstack([features(p)[path] for p in parts]) for path in features(parts[0])}


def errors(head, vectors):
    return np.array(
        [np.mean([splits.error(s(), head, vectors) for s in its]) for its in TRIALS.values()]
    )


def recipes():
    paper, ridge = (
        errors(tissuefit.PDBLClassifier(), features("pdbl")),
        tissuefit.TunedRidgeClassifier,
    )
    header("Error over the paper's", *TRIALS)
    for name, parts in FEATURES.items():
        row(name, *(f"{ratio:.2f}" for ratio in errors(ridge(), joined(parts)) / paper))
    width = len(next(iter(joined(BEST).values())))
    kernel = make_pipeline(
        StandardScaler(), KernelPCA(kernel="rbf", gamma=0.3 / width), RidgeClassifier(0.03)
    )
    for name, head in {
        "the paper's head": tissuefit.PDBLClassifier(),
        "an RBF head": kernel,
    }.items():
        row(f"auto with {name}", *(f"{r:.2f}" for r in errors(head, joined(BEST)) / paper))


def unadapted(head, train, labels, slide):
    return head.fit(train, labels).predict(slide)


def centred(head, train, labels, slide):
    """Move the slide's mean halfway to the training data's."""
    return unadapted(head, train, labels, slide + (train.mean(0) - slide.mean(0)) / 2)


def self_trained(head, train, labels, slide):
    """Fit again with the surer half of each class's own predictions."""
    guesses, sure = unadapted(head, train, labels, slide), head.predict_proba(slide).max(1)
    kept = sure >= [np.median(sure[guesses == guess]) for guess in guesses]
    return unadapted(head, np.vstack([train, slide[kept]]), np.append(labels, guesses[kept]), slide)


def adapting():
    vectors, head = joined(BEST), tissuefit.TunedRidgeClassifier()
    header("Error on held-out slides", "All classes", "Two classes", "One class")
    for adapt in (unadapted, centred, self_trained):
        wrong = [], [], []
        for train, test in splits.slide_splits(COLON, COLON, 30):
            names = sorted({row["label"] for row in test})
            known = splits.matrix(train, vectors), [row["label"] for row in train]
            for tally, size in zip(wrong, (len(names), 2, 1), strict=True):
                for start in range(0, len(names), size):
                    rows = [row for row in test if row["label"] in names[start : start + size]]
                    guesses = adapt(head, *known, splits.matrix(rows, vectors))
                    tally += list(guesses != [row["label"] for row in rows])
        row(adapt.__name__, *(f"{100 * np.mean(tally):.1f}" for tally in wrong))


if __name__ == "__main__":
    print(machine())
    adapting()
    recipes()
