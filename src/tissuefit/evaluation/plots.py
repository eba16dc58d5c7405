"""Charts as SVG, to go inside a page. Every name in them is plain text."""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, PercentFormatter

from tissuefit.common.colours import class_colours, hex_code
from tissuefit.training.settings import History

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tissuefit",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def _chart[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def as_svg(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
        text = io.StringIO()
        # The browser draws the letters, so it does not matter which ones our font lacks.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            draw(*args, **kwargs).savefig(text, format="svg", metadata={"Date": None})
        svg = text.getvalue()
        return Markup(
            re.sub("<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
        )

    return as_svg


@_chart
def boxes(accuracies: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Each fold's accuracy, by split and then by method. The whiskers are Tukey's."""
    methods = list(next(iter(accuracies.values())))
    figure = Figure((8.5, 0.9 + 0.25 * len(methods) * (len(accuracies) + 0.6)))
    axes, handles = figure.subplots(), []
    for index, (by_method, colour) in enumerate(
        zip(accuracies.values(), _colours(2), strict=False)
    ):
        places = np.arange(len(methods)) + 0.36 * (index - (len(accuracies) - 1) / 2)
        drawn = axes.boxplot(
            [by_method[name] for name in methods],
            positions=places,
            widths=0.3,
            patch_artist=True,
            boxprops={"facecolor": colour},
            medianprops={"color": "black"},
            # A box of equal folds has no width, so only this mark shows its colour.
            showmeans=True,
            meanprops={"marker": "D", "markerfacecolor": colour, "markeredgecolor": "black"},
            orientation="horizontal",
        )
        handles.append(drawn["boxes"][0])
    axes.set(
        yticks=range(len(methods)),
        yticklabels=methods,
        xlabel="Accuracy of each fold (a diamond is the mean)",
    )
    axes.set_ylim(len(methods) - 0.5, -0.5)
    _mark_percentages(axes.xaxis)
    figure.legend(handles, list(accuracies), loc="outside right upper")
    return figure


@_chart
def budgets(accuracies: Mapping[str, Mapping[int, float]]) -> Figure:
    figure = Figure((8.5, 3.4))
    axes = figure.subplots()
    lines = [
        axes.plot(list(curve), list(curve.values()), "o-", color=colour)[0]
        for curve, colour in zip(accuracies.values(), _colours(len(accuracies)), strict=True)
    ]
    ticks = sorted({labels for curve in accuracies.values() for labels in curve})
    axes.set(xscale="log", xlabel="Labels per class, at most", ylabel="Accuracy")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    _mark_percentages(axes.yaxis)
    figure.legend(lines, list(accuracies), loc="outside right upper")
    return figure


@_chart
def roc(metrics: Mapping[str, Any]) -> Figure:
    """Each class against the rest, and their micro and macro averages."""
    figure = Figure((5.6, 3.5))
    axes, lines, names = figure.subplots(), [], []
    colours = dict(zip(metrics["classes"], _colours(len(metrics["classes"])), strict=True))
    axes.plot([0, 1], [0, 1], color="#cfd4de", linewidth=0.8)
    for name, curve in metrics["roc"].items():
        lines += axes.plot(curve["fpr"], curve["tpr"], color=colours[name], linewidth=1.1)
        names.append(f"{name}  {metrics['per_class'][name]['auc']:.3f}")
    for (name, curve), dashes in zip(metrics["average_roc"].items(), ("--", ":"), strict=False):
        lines += axes.plot(curve["fpr"], curve["tpr"], dashes, color="black", linewidth=1.6)
        names.append(f"{name} average  {metrics[f'{name}_auc']:.3f}")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    figure.legend(
        lines[-18:], names[-18:], loc="outside right upper", title="AUC", alignment="left"
    )
    return figure


@_chart
def shares(images: Sequence[Mapping[str, Any]], colours: Mapping[str, str]) -> Figure:
    """Plot each class's share in each image's map against its true share."""
    figure = Figure((5.8, 4.2))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#cfd4de", linewidth=0.8, zorder=0)
    points = [
        axes.scatter(
            [image["true_shares"][name] for image in images],
            [image["found_shares"][name] for image in images],
            s=18,
            color=colour,
            edgecolors="#596273",
            linewidths=0.4,
        )
        for name, colour in colours.items()
    ]
    axes.set(xlabel="True share of the labelled pixels", ylabel="Share in the map")
    for axis in (axes.xaxis, axes.yaxis):
        _mark_percentages(axis)
    figure.legend(points[:18], list(colours)[:18], loc="outside right upper")
    return figure


@_chart
def learning_curves(history: History) -> Figure:
    figure = Figure((8.5, 3.2))
    numbers, (first, second) = range(1, len(history.epochs) + 1), _colours(2)
    for axes, measure in zip(np.ravel(figure.subplots(1, 2)), ("loss", "accuracy"), strict=True):
        axes.plot(
            numbers,
            [getattr(e, measure) for e in history.epochs],
            ".-",
            color=first,
            label="training",
        )
        if history.validation != "none":
            held_out = [getattr(epoch, f"validation_{measure}") for epoch in history.epochs]
            axes.plot(
                numbers, held_out, ".-", color=second, label=f"validation, {history.validation}"
            )
        axes.axvline(history.kept, color="#596273", linestyle=":", label="kept")
        axes.set(xlabel="Epoch", ylabel=measure.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _mark_percentages(axes.yaxis)
    axes.legend()
    return figure


def _mark_percentages(axis: Axis) -> None:
    """Put round ticks from 0 to 100% on a finished axis, with the decimals that they need."""
    ticks = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(*axis.get_view_interval())
    decimals = max(math.ceil(-math.log10(100 * (ticks[1] - ticks[0])) - 1e-6), 0)
    axis.set_major_locator(FixedLocator([tick for tick in np.round(ticks, 12) if 0 <= tick <= 1]))
    axis.set_major_formatter(PercentFormatter(1, decimals))


def _colours(count: int) -> list[str]:
    return [hex_code(rgb) for rgb in class_colours(count)]
