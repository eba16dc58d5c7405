"""``tissuefit map`` against its peers: whole process against whole process, on one mosaic.

Usage: python -m benchmarks.peers WSINFER_VENV [--tiatoolbox VENV] [--side PIXELS]

Against WSInfer at stride 104, ResNet50's targets are 30 times with AMX, 22 with VNNI and 5 with
neither, at 85% of the bare encoder's rate and in 1.5 GB. The default's is 50.
"""

import argparse
import json
import os
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import tissuefit
from benchmarks.datasets import halves, tiles_by_class
from benchmarks.measure import TISSUEFIT, header, machine, row, run
from benchmarks.mosaic import mosaic, pixel_accuracy, texture, write_slide

PATCH, MPP = 224, 0.5
DBL = {"method": "pdbl", "encoder": "resnet50", "levels": [PATCH]}
MODELS = {"ResNet50": DBL, "auto": {}}
#: TIAToolbox would take an hour on the whole slide, so it is given a corner of this side.
CORNER = 3000


def stained(rows):
    """Without fat and glass, which WSInfer skips: both tools then map the whole slide."""
    return dict(list(tiles_by_class(rows).items())[:6])


def write_patches(folder, tiles, per_class):
    rng = np.random.default_rng(0)
    for name, members in tiles.items():
        (folder / name).mkdir(parents=True)
        for index in range(per_class):
            Image.fromarray(texture(members, PATCH, PATCH, rng)).save(
                folder / name / f"{index}.png"
            )
    return folder


def write_wsinfer_model(folder, patches, programs):
    """The same encoder and head as ours, but not quantised."""
    model = tissuefit.fit(patches, mpp=MPP, int8=False, **DBL)
    model.save(folder / "float.tfit", bundle=True)
    with zipfile.ZipFile(folder / "float.tfit") as archive:
        parts = [archive.extract(f"{name}.safetensors", folder) for name in ("encoder", "head")]
    run(programs / "python", Path(__file__).with_name("wsinfer_model.py"), *parts, folder / "m.pt")
    half = [128 / 255] * 3
    config = {
        "spec_version": "1.0",
        "architecture": "resnet50",
        "num_classes": len(model.classes),
        "class_names": model.classes,
        "patch_size_pixels": PATCH,
        "spacing_um_px": MPP,
        "transform": [
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": half, "std": half}},
        ],
    }
    (folder / "config.json").write_text(json.dumps(config))


def wsinfer_windows(folder, programs, model, config, stride, results):
    """Its cost on ``folder/slides``, and a row for each window: box, then probabilities."""
    (folder / ".wsinfer-zoo").mkdir(exist_ok=True)
    (folder / ".wsinfer-zoo" / "wsinfer-zoo-registry.json").write_text('{"models": {}}')
    cost = run(
        *(programs / "wsinfer", "run", "--wsi-dir", folder / "slides", "--results-dir", results),
        *("--model-path", model, "--config", config, "--speedup"),
        *("--patch-overlap-ratio", f"{1 - stride / PATCH:.6f}"),
        *("--batch-size", 32, "--num-workers", 1),
        env=os.environ | {"HOME": str(folder), "HF_HUB_OFFLINE": "1"},
        cwd=folder,
    )
    return cost, np.loadtxt(results / "model-outputs-csv" / "mosaic.csv", delimiter=",", skiprows=1)


def run_wsinfer(folder, programs, stride, side):
    """Its cost, its windows, and the mask that voting among them gives."""
    files = folder / "m.pt", folder / "config.json"
    cost, windows = wsinfer_windows(folder, programs, *files, stride, folder / f"wsinfer-{stride}")
    votes = np.zeros((side // 8, side // 8, windows.shape[1] - 4))
    for (x, y, width, height), odds in zip(
        (windows[:, :4] // 8).astype(int), windows[:, 4:], strict=True
    ):
        votes[y : y + height, x : x + width] += (odds == odds.max()) + odds / 1000
    return cost, len(windows), np.where(votes.any(-1), votes.argmax(-1) + 1, 0).astype(np.uint8)


def run_tissuefit(folder, model, *options):
    out = folder / "maps"
    command = (*TISSUEFIT, "map", folder / model, folder / "slides", "-o", out, "--overwrite")
    cost = run(*command, *options)
    summary = json.loads((out / "mosaic" / "summary.json").read_text())
    return cost, summary["windows_run"], tifffile.imread(out / "mosaic" / "mask.ome.tif")


def bare_rate(file):
    """Patches a second from the compiled encoder, with nothing read and nothing kept."""
    import openvino

    queue = openvino.AsyncInferQueue(tissuefit.load(file)._classifier.runner().compiled, 4)
    patch = np.random.default_rng(0).integers(256, size=(1, PATCH, PATCH, 3), dtype=np.uint8)
    start = time.perf_counter()
    for _ in range(count := 1000):
        queue.start_async({0: patch})
    queue.wait_all()
    return count / (time.perf_counter() - start)


def tiatoolbox_seconds(folder, programs, picture):
    """For the whole slide, from its start-up and its rate on two corners."""
    sides, seconds = (CORNER // 4, CORNER), []
    for side in sides:
        corner = write_slide(folder / f"corner-{side}.tif", picture[:side, :side], MPP)
        script = Path(__file__).with_name("tiatoolbox_run.py")
        seconds.append(
            run(programs / "python", script, corner, folder / f"tia-{side}", 104).seconds
        )
    counts = [(-(-side // 104)) ** 2 for side in (*sides, len(picture))]
    return np.polyval(np.polyfit(counts[:2], seconds, 1), counts[2])


def main(folder, wsinfer, tiatoolbox, side):
    print(machine())
    train, test = map(stained, halves("kather2016"))
    patches = write_patches(folder / "patches", train, 100)
    picture, truth = mosaic(test, [1] * len(test), side, 1200, seed=100)
    (folder / "slides").mkdir()
    write_slide(folder / "slides" / "mosaic.tif", picture, MPP)
    write_wsinfer_model(folder, patches, wsinfer)
    for name, settings in MODELS.items():
        tissuefit.fit(patches, mpp=MPP, **settings).save(folder / f"{name}.tfit")

    header("Way", "Windows", "Seconds", "Peak GB", "Pixel accuracy")
    seconds = {}

    def report(name, cost, windows, mask):
        accuracy, seconds[name] = 100 * pixel_accuracy(mask, truth), cost.seconds
        row(name, windows, f"{cost.seconds:.1f}", f"{cost.gigabytes:.2f}", f"{accuracy:.1f}")
        return windows / cost.seconds

    # Its peers have no Unfamiliar, so here every pixel counts as its best guess.
    rates = [report(n, *run_tissuefit(folder, f"{n}.tfit", "--keep-unfamiliar")) for n in MODELS]
    bare = bare_rate(folder / "ResNet50.tfit")
    row(
        "ResNet50's bare encoder", "", f"{bare:.0f} a second; map has {rates[0] / bare:.0%}", "", ""
    )
    if tiatoolbox:
        seconds["TIAToolbox, estimated"] = tiatoolbox_seconds(folder, tiatoolbox, picture)
        row("TIAToolbox, estimated", "", f"{seconds['TIAToolbox, estimated']:.0f}", "", "")
    report("WSInfer, no overlap", *run_wsinfer(folder, wsinfer, PATCH, side))
    report("WSInfer, stride 104", *run_wsinfer(folder, wsinfer, 104, side))
    header("Way", "Seconds", "Times faster than WSInfer at stride 104")
    for name, taken in seconds.items():
        row(name, f"{taken:.1f}", f"{seconds['WSInfer, stride 104'] / taken:.1f}")


def programs_of(venv):
    return Path(venv).absolute() / "bin"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wsinfer", type=programs_of)
    parser.add_argument("--tiatoolbox", type=programs_of)
    parser.add_argument("--side", type=int, default=20_000)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
