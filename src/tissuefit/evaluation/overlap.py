"""What a test set shares with the training data, and what its accuracy therefore means."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tissuefit.common.types import Bools
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.groups import group_key
from tissuefit.model.provenance import TrainingProvenance


def describe_split(
    trained_on: TrainingProvenance,
    digests: Sequence[bytes],
    examples: Sequence[Example],
    correct: Bools,
) -> dict[str, Any]:
    """The content of ``split`` in metrics.json. ``correct`` says which patches were right."""
    same_image = np.array([trained_on.has_image(digest) for digest in digests])
    groups = [example.group and group_key(example.group) for example in examples]
    test_groups = set(filter(None, groups))
    # A file name does not identify a patient: another data set may have a slide of the same name.
    stated_groups = {e.group for e in examples if e.group and not e.group_is_file_name}
    scans = {(e.source.scan, e.group) for e in examples if isinstance(e.source, SlidePatch)}
    shared = {group_key(group) for group in stated_groups if trained_on.has_group(group)}
    shared |= {group_key(g) for scan, g in scans if g and trained_on.has_slide(scan.fingerprint)}
    same_group = np.array([group in shared for group in groups])
    rest = ~(same_image | same_group)

    overlaps = []
    if same_image.any():
        overlaps.append(f"{same_image.sum()} of {len(digests)} test patches")
    if shared:
        overlaps.append(
            f"{len(shared)} of {len(test_groups)} test groups ({same_group.sum()} patches)"
        )
    if overlaps:
        kind = "overlapping"
        statement = (
            f"{' and '.join(overlaps)} were also in the training data, so these figures overstate "
            "the accuracy on new patients."
        )
    elif trained_on.all_grouped and all(groups):
        kind = "by group"
        statement = f"Split by group: none of the {len(test_groups)} test groups was trained on."
    else:
        kind = "by image"
        side = "test" if trained_on.all_grouped else "training"
        statement = (
            f"Split by image: no test patch was trained on, but the {side} data's groups are not "
            "all known. If the two share patients or slides, these figures are too high for new "
            "patients."
        )
    return {
        "kind": kind,
        "statement": statement,
        "images_in_training": int(same_image.sum()),
        "groups": len(test_groups),
        "groups_in_training": len(shared),
        "images_from_training_groups": int(same_group.sum()),
        "other_images": int(rest.sum()),
        "accuracy_on_other_images": float(correct[rest].mean()) if rest.any() else None,
    }
