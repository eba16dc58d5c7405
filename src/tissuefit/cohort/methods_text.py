"""The methods paragraph of a folder of results, written from what the maps record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tissuefit.cohort.citations import cite_encoder, cite_method
from tissuefit.cohort.tables import CohortTables
from tissuefit.common.version import VERSION
from tissuefit.common.wording import counted, joined_with_and
from tissuefit.features.tiles import TOKEN
from tissuefit.mapping.summary import MapSummary
from tissuefit.mapping.withholding import MAX_DAMAGED_SHARE, MAX_MOVE
from tissuefit.model.estimates import AccuracyEstimate

_HEADS = {
    "ridge": "a ridge classifier",
    "pdbl": "a broad learning system",
    "rf": "a random forest",
    "svm": "a support vector machine",
    "lr": "logistic regression",
    "lda": "linear discriminant analysis",
    "knn": "a nearest-neighbour classifier",
    "cart": "a decision tree",
    "nb": "a naive Bayes classifier",
    "network": "the network's own last layer",
}
_NETWORKS = {
    "finetune": "the network {}, which was fine-tuned",
    "scratch": "the network {}, which was trained from scratch",
    "handcrafted": "Hu moments, a colour histogram and Haralick's texture measures",
}


def methods_text(tables: CohortTables, model: Mapping[str, Any], more: Sequence[str] = ()) -> str:
    """The paragraph, followed by its references. ``more`` are sentences to end it with."""
    summaries = [slide.summary for slide in tables.slides if slide.summary]
    if not summaries:
        return "No slide was mapped.\n"
    first = summaries[0]
    is_dense = bool(model["dense_head"]) and not first.settings.vote_stride
    encoders = (model["dense_head"] if is_dense else model["encoder"]).split(" + ")
    sentences = [
        *_describe_model(model, encoders, is_dense),
        _describe_scale(model, first, is_dense),
        *_describe_accuracy(model, is_dense),
        *_describe_exclusions(tables, summaries, model),
        *_describe_figures(tables, first),
        *more,
    ]
    references = [
        f"tissuefit, version {VERSION}.",
        *cite_method(model["method"], model["classifier"], model["stain"]),
        *(reference for encoder in encoders for reference in cite_encoder(encoder)),
    ]
    listed = "".join(f"- {reference}\n" for reference in dict.fromkeys(references))
    return f"{' '.join(sentences)}\n\nReferences\n\n{listed}"


def _describe_model(model: Mapping[str, Any], encoders: list[str], is_dense: bool) -> Iterator[str]:
    yield (
        f"Tissue was classified as {joined_with_and(model['classes'])} with tissuefit {VERSION} "
        f"(model {model['id']})."
    )
    networks = joined_with_and(encoders)
    if is_dense:
        yield f"A convolutional decoder classified the features of the frozen encoder {networks}."
    else:
        head = _HEADS.get(model["classifier"].partition(":")[0], model["classifier"])
        features = _NETWORKS.get(model["method"], "{}").format(networks)
        width, height = model["patch_size"]
        yield f"Patches of {width} by {height} pixels were classified by {head}, from {features}."
    slides, groups = model["training_slides"], model["training_groups"]
    labels = f"labelled regions of {counted(slides, 'image')}"
    if not slides:
        labels = counted(sum(model["training_images"]), "labelled patch")
    origin = f", from {counted(groups, 'group')} (patients or slides)" if groups else ""
    yield f"The model was trained on {labels}{origin}."
    if model["stain"]:
        yield f"Stains were normalised by the method of {model['stain'].capitalize()}."


def _describe_scale(model: Mapping[str, Any], summary: MapSummary, is_dense: bool) -> str:
    stride, facts = summary.settings.vote_stride, summary.map
    voting = f", by a vote of windows every {stride} pixels" if stride else ""
    if not (model["mpp"] and summary.slide.mpp_x):
        return f"Images had no physical scale, and were mapped pixel for pixel{voting}."
    pixel = facts.mask_downsample[0] * summary.slide.mpp_x
    mpp = (facts.smallest_structure_um or 0) / TOKEN if is_dense else model["mpp"]
    return (
        f"Tissue was analysed at {mpp:.3g} µm per pixel, and mapped on a grid of "
        f"about {pixel:.0f} µm{voting}, which resolves structures from "
        f"{facts.smallest_structure_um:.0f} µm."
    )


def _describe_accuracy(model: Mapping[str, Any], is_dense: bool) -> Iterator[str]:
    if not model["expected"]:
        yield "The model's accuracy was not estimated."
        return
    expected = msgspec.convert(model["expected"], AccuracyEstimate)
    maps = expected.map if is_dense else None
    if maps and maps.pixel_accuracy is not None:
        held_out = "patients or slides" if maps.split == "by group" else "parts of the same slides"
        low, high = maps.intervals.get("pixel_accuracy", (None, None))
        interval = "" if low is None else f" (95% interval {low:.1%} to {high:.1%})"
        overlap = "; the labels could not test the borders between classes"
        if maps.mean_iou is not None:
            overlap = f", and the mean intersection over union was {maps.mean_iou:.2f}"
        yield (
            f"In cross-validation on held-out {held_out}, the pixel accuracy was "
            f"{maps.pixel_accuracy:.1%}{interval}{overlap}."
        )
    else:
        held_out = "patients or slides"
        if expected.split != "by group":
            held_out = "patches, which may share patients with the training patches"
        yield (
            f"In cross-validation on held-out {held_out}, {expected.accuracy:.1%} of patches were "
            f"classified correctly (95% interval {expected.low:.1%} to {expected.high:.1%}); the "
            "maps themselves were not tested."
        )
    if expected.merged:
        yield "Only the labels of the model's last update were tested."
    if expected.before_corrections:
        yield "The model was corrected after that test, and was not tested again."


def _describe_exclusions(
    tables: CohortTables, summaries: Sequence[MapSummary], model: Mapping[str, Any]
) -> Iterator[str]:
    mapped, failed = len(summaries), len(tables.slides) - len(summaries)
    outcome = f"Maps were made of {counted(mapped, 'slide')}"
    yield f"{outcome}, and {failed:,} more could not be mapped." if failed else f"{outcome}."
    if trained := sum(slide.is_trained_on for slide in tables.slides):
        yield f"The model had been trained on {trained:,} of these slides, or on their patients."
    left_out = ["Glass"]
    if any(summary.areas.empty_area_px for summary in summaries):
        left_out.append("empty space")
    if not summaries[0].settings.keep_ink:
        left_out.append("pen marks")
    if damaged := sum(summary.slide.damaged_tiles for summary in summaries):
        left_out.append(counted(damaged, "unreadable tile"))
    yield f"{joined_with_and(left_out)} {'were' if left_out[1:] else 'was'} excluded."
    tissue = sum(summary.areas.area("tissue", tables.unit) or 0 for summary in summaries)
    unfamiliar = sum(summary.areas.area("unfamiliar", tables.unit) or 0 for summary in summaries)
    if model["marks_unfamiliar"] and tissue:
        is_kept = summaries[0].settings.keep_unfamiliar
        yield (
            f"Tissue unlike the training data made up {unfamiliar / tissue:.1%} of the tissue, and "
            f"was {'counted as its most probable class' if is_kept else 'excluded too'}."
        )


def _describe_figures(tables: CohortTables, summary: MapSummary) -> Iterator[str]:
    settings = summary.settings
    if settings.regions_given:
        yield "Areas were measured inside given regions."
    if settings.within:
        distance = f"{settings.margin:g} {'µm' if tables.unit == 'mm2' else 'pixels'}"
        yield (
            f"Areas were measured within {distance} of {settings.within}, and in any tissue that "
            "this enclosed."
        )
    for ratio in tables.ratios:
        yield (
            f"{ratio.name} was the area of {joined_with_and(ratio.numerator)}, divided by that of "
            f"{joined_with_and(ratio.denominator)}."
        )
    if "patients" in tables.names:
        yield "Each patient's areas were summed before they were divided."
    yield (
        f"A share or ratio was treated as missing if excluded tissue could move it by over "
        f"{100 * MAX_MOVE:g} percentage points, or if its slide failed, was mostly unlike the "
        f"training data or was over {MAX_DAMAGED_SHARE:.0%} unreadable."
    )
