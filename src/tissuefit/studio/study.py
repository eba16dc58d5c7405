"""What the studio has open: its settings, slides and labels."""

from dataclasses import dataclass, field
from pathlib import Path

from tissuefit.common.wording import short_list
from tissuefit.data.labelled import PatchGeometry
from tissuefit.data.slide_list import ListedSlide
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.labels.drawings import Drawings
from tissuefit.studio.labels.label_folder import LabelFolder
from tissuefit.studio.labels.strokes import Drawing
from tissuefit.studio.slide_state import SlideState

#: The drawing of each slide that has one and can be read.
type Labels = dict[SlideState, Drawing]


@dataclass
class OpenStudy:
    """The slides and labels of one start of the studio.

    Attributes:
        notices: What went wrong at the start, for the page to show.
        slides: The open slides: those that were given, and the others that have labels.
        cohort: The slides that were given, even those that do not open. These are mapped.
        unreadable: The name and the error of each slide that does not open.
        left_out: The names of the slides whose labels cannot all be used.
        unread_files: The annotation files that could not be read.
        reviewed: The folder of maps that was given, if any.
    """

    config: StudioConfig
    geometry: PatchGeometry
    folder: LabelFolder
    drawings: Drawings
    notices: list[str]
    slides: list[SlideState] = field(default_factory=list)
    cohort: list[ListedSlide] = field(default_factory=list)
    unreadable: list[tuple[str, str]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    unread_files: set[str] = field(default_factory=set)
    reviewed: Path | None = None

    def labels(self) -> Labels:
        """What a model learns from. It equals an earlier result unless the labels have changed."""
        drawn = self.drawings.drawn
        return {s: drawn[s.name] for s in self.slides if drawn[s.name] and not s.error}

    def missing_labels_warning(self) -> str | None:
        failed = [s.name for s in self.slides if s.error and self.drawings.drawn[s.name]]
        if not (names := [*self.left_out, *failed]):
            return None
        return f"The model lacks the labels on {short_list(names)}, which could not be used."

    def current_notices(self) -> list[str]:
        """The notices of the start, and those that apply now."""
        notices = [*self.notices, *filter(None, [self.missing_labels_warning()])]
        for slide in self.slides:
            own = self.folder.file_of(slide.name)
            remedy = f"delete {own} and start" if own else "start"
            notices += [
                f"{file} has changed since the studio read it. To use it as it is now, {remedy} "
                "the studio again."
                for file in self.folder.edited_sources(slide.name)
                if file not in self.unread_files
            ]
        return notices
