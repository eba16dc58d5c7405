"""What the default map costs for each mm² of finely mixed tissue, on each kind of slide.

Usage: python -m benchmarks.map_speed [--side PIXELS] [--images COUNT] [--model FILE]

The model is the default, fitted on the lung's masks. These are the targets. The large slide maps
at 85% of the bare encoder's rate, in under 1 GB. Each other slide costs at most 1.5 times as much
for each mm², and small images at most twice as much. Beside one busy process, no command takes over
three times as long.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tifffile

import tissuefit
from benchmarks import weak_labels
from benchmarks.laid_slides import write_laid_slide
from benchmarks.masked_sets import lung
from benchmarks.measure import TISSUEFIT, header, machine, row, run, timed

SPARSE_SIDE = 100_000


@contextmanager
def beside_a_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def bare_rate(model):
    """Tiles a second from the compiled encoder, with nothing read and nothing kept."""
    import openvino

    compiled = tissuefit.load(model)._classifier.dense.encoder().compiled
    queue = openvino.AsyncInferQueue(compiled, 4)
    batch = np.random.default_rng(0).integers(256, size=compiled.input().shape, dtype=np.uint8)

    def encode(batches):
        for _ in range(batches):
            queue.start_async({0: batch})
        queue.wait_all()

    encode(4)
    return 200 * len(batch) / timed(encode, 200)[1]


def codec_seconds(slide):
    """The time that decoding the full resolution takes on all the cores, with nothing else."""
    with tifffile.TiffFile(slide) as file:
        tiles = file.pages.first.segments(maxworkers=os.process_cpu_count())
        return timed(sum, (1 for _ in tiles))[1]


def write_small_images(folder, count):
    """The lung's test images in turn. A last byte keeps each from being known as a copy."""
    folder.mkdir()
    for index, section in enumerate(islice(cycle(lung().test), count)):
        file = folder / f"{index}{section.image.suffix}"
        file.write_bytes(section.image.read_bytes() + b"%d" % index)
    return folder


def main(folder, side, images, model):
    print(machine())
    if not model:
        labels = weak_labels.write_masks(lung(), folder)
        tissuefit.fit(labels, mpp=1).save(model := folder / "lung.tfit")
    bare, out = bare_rate(model), folder / "maps"
    print(f"The bare encoder does {bare:.1f} tiles a second.")
    header("Slide", "mm²", "Seconds", "Seconds a mm²", "Of the bare rate", "Peak GB", "GeoJSON, MB")

    def report(name, slides, *options):
        shutil.rmtree(out, ignore_errors=True)
        cost = run(*TISSUEFIT, "map", model, slides, "-o", out, *options)
        summaries = [json.loads(file.read_text()) for file in out.glob("*/summary.json")]
        area = sum(s["tissue_area_mm2"] + s["empty_area_mm2"] for s in summaries)
        rate = sum(summary["windows_run"] for summary in summaries) / cost.seconds
        size = max(file.stat().st_size for file in out.glob("*/regions.geojson"))
        row(
            *(name, f"{area:.0f}", f"{cost.seconds:.1f}", f"{cost.seconds / area:.2f}"),
            *(f"{rate / bare:.0%}", f"{cost.gigabytes:.2f}", f"{size / 1e6:.1f}"),
        )

    half, slide = side // 2, folder / "slide.tif"
    report(f"20x, {side:,} px", write_laid_slide(slide, side))
    report(f"20x, {half:,} px", write_laid_slide(slide, half))
    with beside_a_busy_process():
        report("The same beside a busy process", slide)
    report("40x", write_laid_slide(slide, side, 0.25))
    report("JPEG 2000", write_laid_slide(slide, half, compression="jpeg2000"))
    row("Its codec alone", "", f"{codec_seconds(slide):.1f}", "", "", "", "")
    tissue = (half / SPARSE_SIDE) ** 2
    sparse = write_laid_slide(slide, SPARSE_SIDE, tissue=tissue, levels=4)
    report(f"{SPARSE_SIDE:,} px, {tissue:.2%} tissue", sparse)
    report(f"{images} small images", write_small_images(folder / "small", images), "--mpp", 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--model", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
