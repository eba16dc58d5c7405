"""A first run on a real section: scikit-image's colonic glands, stained for FHL2 with DAB."""

from itertools import product
from pathlib import Path

import skimage.data
from PIL import Image

from tissuefit.api import fit
from tissuefit.cohort.result import CohortMaps
from tissuefit.common.outputs import check_writable, staged_file
from tissuefit.common.types import PathLike
from tissuefit.mapping.writers import check_map_folder

_PATCH = 32
_STRIDE = 16
#: Model-labelled boxes (left, top, right, bottom). No pathologist has checked them.
_REGIONS = {
    "epithelium": [
        (20, 60, 84, 124),
        (370, 30, 434, 94),
        (56, 340, 120, 404),
        (290, 350, 338, 414),
    ],
    "stroma": [
        (170, 280, 250, 328),
        (470, 40, 502, 200),
        (170, 400, 234, 464),
        (400, 330, 480, 378),
    ],
    "lumen": [(0, 310, 32, 390), (12, 330, 44, 394), (0, 410, 32, 506)],
}


def run_demo(folder: PathLike, *, overwrite: bool = False) -> CohortMaps:
    """Fit a model to a few patches of a small colon section, and map the section.

    Args:
        folder: Where to write colon.png, patches/, demo.tfit and maps/.
        overwrite: Whether to replace the files of an earlier demo.

    Returns:
        A dict with the map's summary, as ``Model.map_all`` gives.

    Raises:
        TissuefitError: If a file exists or cannot be written, or the encoders cannot be fetched.

    Example:
        >>> list(tissuefit.run_demo("demo")["colon"]["classes"])
        ['epithelium', 'lumen', 'stroma']
    """
    folder = Path(folder)
    image = Image.fromarray(skimage.data.immunohistochemistry())
    patches = {
        folder / "patches" / name / f"x{x}_y{y}.png": image.crop((x, y, x + _PATCH, y + _PATCH))
        for name, boxes in _REGIONS.items()
        for left, top, right, bottom in boxes
        for x, y in product(
            range(left, right - _PATCH + 1, _STRIDE), range(top, bottom - _PATCH + 1, _STRIDE)
        )
    }
    pictures = {folder / "colon.png": image} | patches
    for path in (folder / "demo.tfit", *pictures):
        check_writable(path, overwrite=overwrite)
    check_map_folder(folder / "maps" / "colon", overwrite=overwrite)

    # Fitting may fail to download weights, so nothing is written until it has succeeded.
    labels = [path.parent.name for path in patches]
    model = fit(list(patches.values()), labels, groups=["colon"] * len(labels))
    model.save(folder / "demo.tfit", overwrite=overwrite)
    for path, picture in pictures.items():
        with staged_file(path, overwrite=overwrite) as file:
            picture.save(file)
    return model.map_all(folder / "colon.png", folder / "maps", overwrite=overwrite)
