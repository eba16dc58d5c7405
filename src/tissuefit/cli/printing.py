"""What the commands say when they finish."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tissuefit.common.colours import hex_code
from tissuefit.common.wording import counted

if TYPE_CHECKING:
    from tissuefit.mapping.summary import MapSummary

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
    new_line = "\n" + " " * (width + 2)
    return "\n".join(
        f"{key:<{width}}  {new_line.join(_lines(value))}" for key, value in shown.items()
    )


def fitted(written: list[Path], model: Facts, expected: object) -> None:
    slides = counted(model["training_slides"], "slide")
    scale = f" at {model['mpp']:g} microns per pixel" if model["mpp"] else ""
    if model["dense_head"] and model["training_slides"]:
        print(f"Fitted on the labels of {slides}: {', '.join(model['classes'])}.")
    else:
        width, height = model["patch_size"]
        patches = f"{counted(sum(model['training_images']), 'patch')} of {width} x {height} pixels"
        origin = f"{slides}, as " if model["training_slides"] else ""
        counts = zip(model["classes"], model["training_images"], strict=True)
        print(f"Fitted on {origin}{patches}{scale}:")
        print("  " + ", ".join(f"{name} {count:,}" for name, count in counts))
    if not scale:
        print("The model has no scale. To map scanned slides, fit it with --mpp.")
    print("Wrote", " and ".join(map(str, written)))
    print(expected or "No patches could be held out. To learn its accuracy, evaluate it on others.")
    if expected and model["training_slides"] and not model["dense_head"]:
        print(
            "That is for single patches. To score its maps, evaluate it on other labelled slides."
        )


def predicted(output: Path, labels: list[str], unfamiliar: int) -> None:
    print(", ".join(f"{name} {count:,}" for name, count in Counter(labels).most_common()))
    if unfamiliar:
        print(
            f"Unlike the training patches, so their labels are guesses: {unfamiliar:,} of "
            f"{len(labels):,}"
        )
    print(f"Wrote {output}")


def mapped(output: Path, summaries: Mapping[str, Facts]) -> None:
    from tissuefit.mapping.summary import MapSummary

    for name, summary in summaries.items():
        lines = _map_lines(
            output / name, MapSummary.from_json(summary), in_full=len(summaries) == 1
        )
        print(*lines, sep="\n")
    maps = output / next(iter(summaries)) if len(summaries) == 1 else f"{len(summaries)} maps"
    tables = [output / name for name in ("areas.csv", "patients.csv") if (output / name).exists()]
    print(f"Wrote {maps}, {', '.join(map(str, tables))} and {output / 'cohort.html'}")


def _map_lines(folder: Path, summary: MapSummary, *, in_full: bool) -> Iterator[str]:
    from tissuefit.mapping.withholding import EXPLANATIONS

    slide, areas, facts, unit = summary.slide, summary.areas, summary.map, summary.slide.unit
    if not areas.is_measured:
        cause = "it has no region with tissue"
        if areas.status in EXPLANATIONS:
            cause = f"nothing could be measured ({areas.status})"
        yield f"{folder.name}: NA, as {cause}"
        return
    formatted = "{:,.3f}".format if unit == "mm2" else "{:,}".format
    tissue = f"{formatted(areas.area('tissue', unit))} {unit} of tissue"
    if facts.regions is not None:
        tissue += f" in {counted(len(facts.regions), 'region')}"
    if slide.ink_area_px:
        ink = slide.ink_area_mm2 if unit == "mm2" else slide.ink_area_px
        tissue += f", without {formatted(ink)} under pen"
    smallest = f"{facts.smallest_structure_px} px"
    if facts.smallest_structure_um:
        smallest = f"{facts.smallest_structure_um:.0f} microns"
    yield f"{folder.name}: {tissue}, resolved down to structures of {smallest}"

    if areas.unfamiliar_share:
        treatment = (
            "counted as best guesses"
            if summary.settings.keep_unfamiliar
            else "in no class or ratio"
        )
        area = f"{formatted(areas.area('unfamiliar', unit))} {unit} ({areas.unfamiliar_share:.1%})"
        yield f"  Unfamiliar: {area}, {treatment}"
    if in_full and areas.empty_area_px:
        yield f"  Empty space: {formatted(areas.area('empty', unit))} {unit}, in no class or ratio"
    if in_full and any(figures.partial_share for figures in areas.classes.values()):
        width = max(map(len, areas.classes))
        yield f"  {'':{width}}{unit:>14}{'share':>8}"
        for name, figures in areas.classes.items():
            area = formatted(figures.area("", unit))
            yield f"  {name:{width}}{area:>14}{_percent(figures.share):>8}"
    if explanation := EXPLANATIONS.get(areas.status):
        yield f"  A share or ratio is NA, as {explanation}."
    if in_full and facts.suggestions:
        file = "suggestions.scene-*.geojson" if len(slide.scenes) > 1 else "suggestions.geojson"
        yield f"  To label next: the regions in {folder / file}"


def measured(output: Path, description: str, names: list[str]) -> None:
    print(description)
    print(f"Wrote to {output}: {', '.join(f'{name}.csv' for name in names)}")
    print(f"To see the results, open {output / 'cohort.html'} and {output / 'methods.txt'}")


def embedded(output: Path, files: dict[str, Path]) -> None:
    print("Wrote", *(files.values() if len(files) == 1 else [f"{len(files)} files in {output}"]))


def cache(facts: Facts) -> None:
    size, limit = facts["bytes"] / 1e9, facts["limit_bytes"] / 1e9
    print(f"{facts['folder']}: {size:.2f} of {limit:g} GB, in {counted(facts['entries'], 'file')}")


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
