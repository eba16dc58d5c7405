"""What the commands say when they finish."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tissuefit.common.colours import hex_code

Facts = dict[str, Any]


def facts(values: Facts) -> str:
    width = max(map(len, values))
    shown = {key: value for key, value in values.items() if value is not None or key == "mpp"}
    if isinstance(classes := shown.get("classes"), dict):
        shown["classes"] = {name: f"{area:,.0f} px" for name, area in classes.items()}
    if colours := shown.get("colors"):
        shown["colors"] = list(map(hex_code, colours))
    if expected := shown.get("expected"):
        on_patches = "{accuracy:.1%} ({low:.1%} to {high:.1%}), {split}".format(**expected)
        on_maps = expected.get("map")
        shown["expected"] = (
            {"patches": on_patches, "maps": _map_figures(on_maps)} if on_maps else on_patches
        )
    below = "\n" + " " * (width + 2)
    return "\n".join(f"{key:<{width}}  {below.join(_lines(value))}" for key, value in shown.items())


def fitted(written: list[Path], model: Facts, expected: object) -> None:
    counts = zip(model["classes"], model["training_images"], strict=True)
    width, height = model["patch_size"]
    scale = f" at {model['mpp']:g} microns per pixel" if model["mpp"] else ""
    slides = _count(model["training_slides"], "slide")
    if model["dense_head"] and model["training_slides"]:
        print(f"Fitted on the labels of {slides}: {', '.join(model['classes'])}.")
    else:
        images = _count(sum(model["training_images"]), "image")
        origin = f", from {slides}" * bool(model["training_slides"])
        print(f"Fitted on {images} of {width} x {height} pixels{scale}{origin}:")
        print("  " + ", ".join(f"{name} {count:,}" for name, count in counts))
    if not scale:
        print("The model has no scale. To map scanned slides, fit it with --mpp.")
    print("Wrote", " and ".join(map(str, written)))
    print(expected or "No images could be held out. To learn its accuracy, evaluate it on others.")
    if expected and model["training_slides"] and not model["dense_head"]:
        print(
            "That is for single patches. To score its maps, evaluate it on other labelled slides."
        )


def predicted(output: Path, labels: list[str], unfamiliar: int) -> None:
    print(", ".join(f"{name} {count:,}" for name, count in Counter(labels).most_common()))
    if unfamiliar:
        print(f"Unlike any training image, and so only guessed: {unfamiliar:,} of {len(labels):,}")
    print(f"Wrote {output}")


def mapped(output: Path, summaries: dict[str, Facts]) -> None:
    from tissuefit.mapping.withholding import EXPLANATIONS

    for name, summary in summaries.items():
        scaled = summary["mpp_x"] is not None
        unit, key, form = ("mm2", "area_mm2", ",.3f") if scaled else ("px", "area_px", ",")
        smallest = summary["smallest_structure_um" if scaled else "smallest_structure_px"]
        if summary["tissue_area_px"] is None:
            print(f"{name}: NA, as it has no region with tissue")
            continue
        place = (
            "" if summary["regions"] is None else f" in {_count(len(summary['regions']), 'region')}"
        )
        pen = f", without {summary[f'ink_{key}']:{form}} under pen" * bool(summary["ink_area_px"])
        print(
            f"{name}: {summary[f'tissue_{key}']:{form}} {unit} of tissue{place}{pen}, resolved "
            f"down to structures of {smallest:.0f} {'microns' if scaled else 'px'}"
        )
        if share := summary["unfamiliar_share"]:
            fate = (
                "counted as best guesses" if summary["keep_unfamiliar"] else "in no class or ratio"
            )
            print(
                f"  Unfamiliar: {summary[f'unfamiliar_{key}']:{form}} {unit} ({share:.1%}), {fate}"
            )
        if len(summaries) == 1 and summary.get("empty_area_px"):
            print(f"  Empty space: {summary[f'empty_{key}']:{form}} {unit}, in no class or ratio")
        if len(summaries) == 1 and any(
            areas["partial_share"] for areas in summary["classes"].values()
        ):
            width = max(map(len, summary["classes"]))
            print(f"  {'':{width}}{f'top class, {unit}':>20}{f'weighted, {unit}':>20}")
            for label, areas in summary["classes"].items():
                cells = (
                    f"{areas[kind + key]:>12{form}}{_percent(areas[kind + 'share']):>8}"
                    for kind in ("", "weighted_")
                )
                print(f"  {label:{width}}{''.join(cells)}")
        if explanation := EXPLANATIONS.get(summary["status"]):
            print(f"  A share or ratio is NA, as {explanation}.")
        if len(summaries) == 1 and summary["suggestions"]:
            file = f"suggestions{'.scene-*' * (len(summary['scenes']) > 1)}.geojson"
            print(f"  To label next: the regions in {output / name / file}")
    maps = output / next(iter(summaries)) if len(summaries) == 1 else f"{len(summaries)} maps"
    tables = [name for name in ("areas.csv", "patients.csv") if (output / name).exists()]
    print(
        f"Wrote {maps}, {', '.join(str(output / t) for t in tables)} and {output / 'cohort.html'}"
    )


def embedded(output: Path, files: dict[str, Path]) -> None:
    print("Wrote", *(files.values() if len(files) == 1 else [f"{len(files)} files in {output}"]))


def cache(facts: Facts) -> None:
    size, limit = facts["bytes"] / 1e9, facts["limit_bytes"] / 1e9
    print(f"{facts['folder']}: {size:.2f} of {limit:g} GB, in {_count(facts['entries'], 'file')}")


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
    print("\nOr correct this map in your browser, and watch it change as you draw:")
    print(_command("studio", output / "colon.png", "--model", model, "-o", output / "labels"))


def _map_figures(expected: Facts) -> str:
    if expected["pixel_accuracy"] is None:
        return "not tested"
    borders = "borders not tested"
    if expected["borders_tested"]:
        borders = f"mean IoU {expected['mean_iou']:.2f}"
    return f"pixel accuracy {expected['pixel_accuracy']:.1%}, {borders}, {expected['split']}"


def _command(*words: object) -> str:
    """A line to paste, which works whether or not the environment is activated."""
    script = shutil.which("tissuefit", path=os.path.dirname(sys.executable))
    program = "tissuefit" if shutil.which("tissuefit") or not script else script
    quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "  " + quote([program.removeprefix(os.getcwd() + os.sep), *map(str, words)])


def _percent(share: float | None) -> str:
    return "NA" if share is None else f"{share:.1%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _lines(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{_plain(key)}: {_plain(entry)}" for key, entry in value.items()] or ["none"]
    return [_plain(value)]


def _plain(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value)) or "none"
    if isinstance(value, float):
        return f"{value:.6g}"
    text = "unknown" if value is None else str(value)
    return text if text.isprintable() else repr(text)
