"""``fit --method pdbl`` against the paper's recipe in eager PyTorch, and the two heads alone.

The targets are 8 times on 10,000 patches, and 2 times for a head on 100,000 x 11,520 features.
To keep this to a quarter of an hour, the eager encoder is timed on a part of the patches, and the
covariance's SVD, which costs the same for any number of them, is timed once.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import tissuefit
from benchmarks.datasets import halves, write_rows
from benchmarks.measure import TISSUEFIT, header, machine, row, run, timed
from tissuefit.data.augmentation import augment_patch

PATCHES, EAGER_PATCHES, COMPONENTS = 10_000, 400, 2000


def write_patches(folder, rows):
    """Turned, shifted and scaled copies, as LC25000 itself is made."""
    written = []
    for index in range(PATCHES):
        variant, source = divmod(index, len(rows))
        pixels = np.asarray(Image.open(rows[source]["path"]).convert("RGB"))
        Image.fromarray(augment_patch(pixels, variant % 11)).save(
            path := folder / f"{index}.jpg", quality=95
        )
        written.append({**rows[source], "path": path})
    return written


def eager_features(paths):
    net = timm.create_model("resnet50.tv_in1k", True, features_only=True, out_indices=(1, 2, 3, 4))
    net.eval()
    start = time.perf_counter()
    with torch.inference_mode():
        for first in range(0, len(paths), 20):
            pixels = torch.tensor(np.array([Image.open(p) for p in paths[first : first + 20]]))
            images = (pixels.permute(0, 3, 1, 2).contiguous().float() - 128) / 128
            levels = (
                F.interpolate(images, n, mode="bilinear", antialias=True) for n in (224, 160, 112)
            )
            torch.cat([stage.mean((2, 3)) for level in levels for stage in net(level)], 1)
    return time.perf_counter() - start


def covariance(features):
    centred = torch.from_numpy(features - features.mean(0))
    return centred.T @ centred / len(centred)


def regress(features, labels, axes):
    """Eq. 12 to 16. Returns the weights."""
    projected = torch.from_numpy(features - features.mean(0)) @ axes
    scatter = projected.T @ projected + 0.001 * torch.eye(COMPONENTS)
    onehot = torch.eye(labels.max() + 1)[labels]
    return (axes @ torch.linalg.solve(scatter, projected.T @ onehot)).numpy()


def main(folder):
    print(machine())
    train, test = halves("lc25000")
    train = write_patches(folder, train)
    table, file = write_rows(folder / "train.csv", train), folder / "m.tfit"
    paths = [entry["path"] for entry in train]
    extractor = tissuefit.PyramidFeatures("pdbl").fit(paths[:9])
    tested = extractor.transform([entry["path"] for entry in test])
    ours = run(*TISSUEFIT, "fit", table, "--method", "pdbl", "-o", file)
    accuracy = (
        tissuefit.load(file).evaluate(write_rows(folder / "test.csv", test)).metrics["accuracy"]
    )

    encoding = eager_features(paths[:EAGER_PATCHES]) * PATCHES / EAGER_PATCHES
    features = extractor.transform(paths)
    classes, labels = np.unique([entry["label"] for entry in train], return_inverse=True)
    scatter, gathering = timed(covariance, features)
    (axes, *_), svd = timed(torch.linalg.svd, scatter)
    weights, solving = timed(regress, features, labels, axes := axes[:, :COMPONENTS].contiguous())
    guesses = classes[((tested - features.mean(0)) @ weights).argmax(1)]
    theirs = np.mean(guesses == [entry["label"] for entry in test])
    total = encoding + gathering + svd + solving
    header("Job", "The paper's recipe, s", "Ours, s", "Times faster", "Accuracy")
    cells = (
        f"{total:.0f} ({encoding:.0f} to encode)",
        f"{ours.seconds:.0f}",
        f"{total / ours.seconds:.1f}",
    )
    row("fit 10,000 patches", *cells, f"{100 * theirs:.1f} and {100 * accuracy:.1f}")

    features, labels = np.tile(features, (10, 1)), np.tile(labels, 10)
    total = timed(covariance, features)[1] + svd + timed(regress, features, labels, axes)[1]
    seconds = timed(tissuefit.PDBLClassifier().fit, features, labels)[1]
    row(
        "A head on 100,000 x 11,520", f"{total:.0f}", f"{seconds:.0f}", f"{total / seconds:.1f}", ""
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
