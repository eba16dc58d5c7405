"""Draws docs/speed.svg, from the table against the peers in docs/benchmarks.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

DOCS = Path(__file__).parents[1] / "docs"


def measured():
    """Each way's times faster and pixel accuracy, where it has both."""
    section = (
        (DOCS / "benchmarks.md").read_text().split("## Against the peers")[1].split("\n## ")[0]
    )
    titles, _, *rows = [
        [cell.strip(" `") for cell in line.strip("|").split("|")]
        for line in section.splitlines()
        if line.startswith("|")
    ]
    speed, accuracy = titles.index("Times faster"), titles.index("Pixel accuracy")
    return {row[0]: (float(row[speed]), float(row[accuracy])) for row in rows if row[accuracy]}


if __name__ == "__main__":
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tissuefit"})
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, point in measured().items():
        axes.scatter(*point, s=60, color="#596273" if "WSInfer" in name else "#0064a5")
        axes.annotate(name, point, (0, 8), textcoords="offset points", ha="center")
    axes.set(
        xscale="log", xlabel="Times faster than WSInfer at stride 104", ylabel="Pixel accuracy, %"
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100])
    axes.xaxis.set(
        major_formatter=FuncFormatter(lambda x, _: f"{x:g}"), minor_locator=NullLocator()
    )
    axes.margins(0.14)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(
        DOCS / "speed.svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
