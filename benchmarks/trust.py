"""Calibration, unfamiliar tissue, the accuracy that fit expects, and finding flipped labels.

These are whole fits of the default method on Kather 2016, tested on its reported half. The targets
are a calibration error of 0.05 on random splits and 0.10 on held-out slides, an AUROC of 0.90 with
at most 10% of familiar tissue marked, and 80% of flipped labels in the top tenth.
"""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import openslide
from PIL import Image
from sklearn.metrics import roc_auc_score

import tissuefit
from benchmarks import splits
from benchmarks.datasets import DATA, breakhis_rows, draw, halves, read_rows, write_rows
from benchmarks.measure import header, machine, row
from tissuefit.evaluation.metrics import classification_metrics
from tissuefit.features.network_extractor import NetworkExtractor
from tissuefit.model.config import FitConfig

SIDE, TUMOUR, OTHER_LAB = 150, "01_TUMOR", "Colon of another lab"
#: The held-out slide against which a class that was left out is scored. It has all seven.
LEFT_OUT_WITH = 3
INKS = np.array([[0.2, 0.55, 0.45], [0.25, 0.35, 0.8], [0.25, 0.25, 0.25]])


def remembering(encode):
    """The same images go through many fits, and need be encoded only once."""
    known = {}

    def features(self, patches):
        keys, new = [], {}
        for patch in patches:
            keys.append(key := hash(patch.tobytes()))
            if key not in known:
                new[key] = patch
        known.update(zip(new, encode(self, new.values()), strict=True))
        return iter([known[key] for key in keys])

    return features


def fit(rows, *, groups):
    """Without groups, the files are renamed, as their names give their slides."""
    with tempfile.TemporaryDirectory() as scratch:
        if not groups:
            rows = [
                {"path": shutil.copy(r["path"], f"{scratch}/{n}.png"), "label": r["label"]}
                for n, r in enumerate(rows)
            ]
        # These figures are of the patch classifier, which is the same without the dense head.
        with mock.patch.object(FitConfig, "dense_encoder", return_value=None):
            return tissuefit.fit(write_rows(Path(scratch, "train.csv"), rows))


def pixels(rows):
    return [np.asarray(Image.open(row["path"]).convert("RGB"))[:SIDE, :SIDE] for row in rows]


def strangers(colon):
    slide = openslide.OpenSlide(DATA / "slides" / "CMU-1-Small-Region.svs")
    skin = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    tiles = (skin[y * SIDE :, x * SIDE :][:SIDE, :SIDE] for y, x in np.ndindex(19, 14))
    stained = pixels(colon[:600:6])
    other_lab = [{"path": path} for path in sorted(DATA.glob("kather2019-val/*/*"))]
    return {
        "Lung": pixels([row for row in halves("lc25000")[1] if "lung" in row["label"]][::3]),
        "Breast": pixels(breakhis_rows()[1::2]),
        "Skin": [tile for tile in tiles if np.mean(tile.min(2) < 200) > 0.8],
        "Colon, blurred": [cv2.GaussianBlur(tile, (0, 0), 4) for tile in stained],
        "Colon, under ink": [(t * INKS[n % 3]).astype(np.uint8) for n, t in enumerate(stained)],
        OTHER_LAB: pixels(other_lab),
    }


def auroc(familiar, strange):
    return roc_auc_score(
        np.arange(len(familiar) + len(strange)) >= len(familiar), [*familiar, *strange]
    )


def calibration(colon, tested):
    """Returns what the models that held out slides say of strangers."""
    others, found = strangers(tested), defaultdict(list)
    header("Split", "Labels", "Groups", "Expected", "Accuracy", "Marked", "Calibration error")
    for per_class, groups in [(30, False), (30, True), (110, False), (110, True)]:
        for name, pairs in {
            "Random": splits.random_splits(colon, tested, per_class, 2),
            "By slide": splits.slide_splits(colon, tested, per_class),
        }.items():
            truth, probabilities, marked, expected = [], [], [], []
            for train, test in pairs:
                model = fit(train, groups=groups)
                own = model.predict(pixels(test))
                truth += [model.classes.index(row["label"]) for row in test]
                probabilities += [*np.pad(own.probabilities, ((0, 0), (0, 8 - len(own.classes))))]
                marked += [*(own.unfamiliarity > 1)]
                expected.append(model.expected.accuracy)
                for kind, images in others.items() if name == "By slide" else ():
                    said = model.predict(images)
                    sure = said.probabilities[:, model.classes.index(TUMOUR)] > 0.9
                    area = auroc(own.unfamiliarity, said.unfamiliarity)
                    found[kind].append([area, said.unfamiliar / len(images), sure.mean()])
            scores = classification_metrics(
                np.array(truth), np.array(probabilities), list("01234567")
            )
            cells = [f"{100 * np.mean(x):.1f}" for x in (expected, scores["accuracy"], marked)]
            row(name, per_class, "given" if groups else "none", *cells, f"{scores['ece']:.3f}")
    return found


def unfamiliar(found, colon, tested):
    for name in sorted({r["label"] for r in colon} - {splits.EMPTY}):
        rest = [[r for r in rows if r["label"] != name] for rows in (colon, tested)]
        train, test = list(splits.slide_splits(*rest, 30))[LEFT_OUT_WITH]
        model, unseen = fit(train, groups=True), [r for r in tested if r["label"] == name]
        own, said = (model.predict(pixels(rows)).unfamiliarity for rows in (test, unseen))
        found[f"Left out: {name}"].append([auroc(own, said), np.mean(said > 1), np.nan])
    header("Against held-out slides", "AUROC", "Marked", "Tumour at over 90%")
    for kind, results in found.items():
        area, marked, sure = np.mean(results, 0)
        row(
            kind,
            f"{area:.3f}",
            f"{100 * marked:.0f}",
            "" if np.isnan(sure) else f"{100 * sure:.1f}",
        )


def flipped(tested):
    header("Labels a class", "Flipped", "In the top tenth")
    classes = sorted({row["label"] for row in tested})
    for per_class in (30, 100):
        hits = []
        for seed in range(3):
            rng, rows = (
                np.random.default_rng(seed),
                [dict(r) for r in draw(tested, per_class, seed)[0]],
            )
            for wrong in rows[: len(rows) // 20]:
                wrong["label"] = rng.choice([name for name in classes if name != wrong["label"]])
            top = {str(s.path) for s in fit(rows, groups=True).suspects[: len(rows) // 10]}
            hits += [wrong["path"] in top for wrong in rows[: len(rows) // 20]]
        row(per_class, len(hits), f"{100 * np.mean(hits):.0f}")


if __name__ == "__main__":
    print(machine())
    everything, reported = read_rows("kather2016"), halves("kather2016")[1]
    with mock.patch.object(NetworkExtractor, "features", remembering(NetworkExtractor.features)):
        unfamiliar(calibration(everything, reported), everything, reported)
        flipped(reported)
