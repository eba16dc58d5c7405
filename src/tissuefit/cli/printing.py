"""What the commands say when they finish."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

Facts = dict[str, Any]


def facts(values: Facts) -> str:
    width = max(map(len, values))
    shown = {key: value for key, value in values.items() if value is not None or key == "mpp"}
    return "\n".join(f"{key:<{width}}  {_plain(value)}" for key, value in shown.items())


def fitted(output: Path, model: Facts) -> None:
    counts = zip(model["classes"], model["training_images"], strict=True)
    width, height = model["patch_size"]
    scale = f" at {model['mpp']:g} microns per pixel" if model["mpp"] else ""
    print(
        f"Fitted on {sum(model['training_images']):,} images of {width} x {height} pixels{scale}:"
    )
    print("  " + ", ".join(f"{name} {count:,}" for name, count in counts))
    if not scale:
        print("The model has no scale. To map scanned slides, fit it with --mpp.")
    print(f"Wrote {output}")


def predicted(output: Path, labels: list[str]) -> None:
    print(", ".join(f"{name} {count:,}" for name, count in Counter(labels).most_common()))
    print(f"Wrote {output}")


def mapped(output: Path, summaries: dict[str, Facts]) -> None:
    for name, summary in summaries.items():
        scaled = summary["mpp_x"] is not None
        unit, key, form = ("mm2", "area_mm2", ",.3f") if scaled else ("px", "area_px", ",")
        smallest = summary["smallest_structure_um" if scaled else "smallest_structure_px"]
        print(
            f"{name}: {summary[f'tissue_{key}']:{form}} {unit} of tissue, resolved down to "
            f"structures of {smallest:.0f} {'microns' if scaled else 'px'}"
        )
        if len(summaries) == 1 and summary["tissue_area_px"]:
            width = max(map(len, summary["classes"]))
            print(f"  {'':{width}}{f'top class, {unit}':>20}{f'weighted, {unit}':>20}")
            for label, areas in summary["classes"].items():
                cells = (
                    f"{areas[kind + key]:>12{form}}{areas[kind + 'share']:>8.1%}"
                    for kind in ("", "weighted_")
                )
                print(f"  {label:{width}}{''.join(cells)}")
    place = output / next(iter(summaries)) if len(summaries) == 1 else f"{len(summaries)} maps"
    print(f"Wrote {place} and {output / 'areas.csv'}")


def demo(output: Path, summaries: dict[str, Facts]) -> None:
    print("Fitted on a few model-labelled regions of scikit-image's colon section, and mapped it.")
    mapped(output / "maps", summaries)
    print(f"\nOpen {output / 'maps' / next(iter(summaries)) / 'overlay.png'}\n\nThen try:")
    model = output / "demo.tfit"
    print(_command("info", model))
    print(_command("predict", model, output / "patches", "-o", output / "predictions.csv"))
    print("\nWith your own patches, in one folder for each class:")
    print(_command("fit", "PATCHES", "--mpp", "0.5", "-o", "model.tfit"))
    print(_command("map", "model.tfit", "SLIDE.svs", "-o", "maps"))


def _command(*words: object) -> str:
    """A line to paste, which works whether or not the environment is activated."""
    script = shutil.which("tissuefit", path=os.path.dirname(sys.executable))
    program = "tissuefit" if shutil.which("tissuefit") or not script else script
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "  " + quote([program.removeprefix(os.getcwd() + os.sep), *map(str, words)])


def _plain(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "unknown" if value is None else str(value)
