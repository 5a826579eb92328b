"""The pass before the fits: one reading of a file fits its clean-up, and draws its cells."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from cytarium.cleanup import Cleanup
from cytarium.cleanup import model as steps
from cytarium.io import Cohort, CohortFile
from cytarium.study import cleaning
from cytarium.study.draws import Draw, Request
from cytarium.study.jobs import room_for
from cytarium.study.preprocessing import Preprocessing, naming_files


def cleaned(
    cleanup: Cleanup,
    cohort: Cohort,
    preprocessing: Preprocessing,
    request: Request,
    executor: Executor | None,
) -> tuple[Cleanup, dict[str, Draw]]:
    """Return the fitted clean-up, and the draws of those files that need no second reading.

    The others are too large to hold, share a sample, or borrow a gate from other samples.
    """
    read = partial(_read, cleanup, preprocessing)
    found = cleaning.by_samples(
        lambda files: partial(read, request.of_file(files[0]), files), cohort, executor
    )
    fitted, draws = steps.with_fits(cleanup, [fits for fits, _ in found]), dict[str, Draw]()
    for fits, drawn in found:
        alone = steps.with_fits(cleanup, [fits])
        if all(alone.gates_of(sample) == fitted.gates_of(sample) for sample in fits[0]):
            draws |= drawn
    return fitted, draws


def _read(
    cleanup: Cleanup, preprocessing: Preprocessing, request: Request, files: Sequence[CohortFile]
) -> tuple[steps.Fits, dict[str, Draw]]:
    file, *others = files
    # The events are held twice over, as read and as cleaned.
    if others or not 0 < file.events <= room_for(2 * len(file.schema)):
        return cleaning.fit_files(cleanup, files), {}
    with naming_files(files):
        events = file.read(list(file.schema), range(file.events))
        fits = steps.new_fits(cleanup, events)
    alone = replace(preprocessing, cleanup=steps.with_fits(cleanup, [fits]))
    return fits, {file.name: request.draw(alone, file, events)}
