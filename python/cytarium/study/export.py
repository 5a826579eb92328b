"""A study's clean-up and tree as one Gating-ML file."""

from collections import defaultdict

import numpy as np

from cytarium._base.files import PathLike
from cytarium.cleanup import REASONS, Cleanup, Gate
from cytarium.cleanup.gates import rounded
from cytarium.io import Cohort, Panel, gatingml
from cytarium.mondrian.model import Mondrian


def write_gates(
    path: PathLike,
    cohort: Cohort,
    panel: Panel,
    cleanup: Cleanup | None,
    gates: Mondrian | None,
    sample: str | None = None,
) -> dict[str | None, str]:
    """Write one sample's gates, or the cohort's, and return the id of each type's gate."""
    steps = {}
    if cleanup:
        steps = common_gates(cleanup, cohort) if sample is None else cleanup.gates_of(sample)
    if not steps and not gates:
        raise ValueError("There are no gates to export.")
    document = gatingml.Document(gatingml.files_with(cohort, "sample", sample), {})
    for step, gate in steps.items():
        document.add_cleanup(step, gate.regions)
    document.transforms, ids = panel.transforms, {}
    if gates:
        leaves = gates.tree(sample if gates.by else None).leaves()
        ids = document.add_tree((sides, leaf.cell_type) for sides, leaf in leaves)
    document.write(path)
    return ids


def common_gates(cleanup: Cleanup, cohort: Cohort) -> dict[str, Gate]:
    """Return the median gate of each step that half of the samples have.

    A stretch of time means nothing in another sample, so it counts only if all have the same.
    """
    names = {*cleanup.samples} & {*cohort.samples["sample"]}
    each, common = [cleanup.gates_of(name) for name in sorted(names)], {}
    for step in REASONS:
        gates = [own[step] for own in each if step in own]
        if len(set(gates)) == 1 and len(gates) == len(each):
            common[step] = gates[0]
        elif step != "time" and gates and 2 * len(gates) >= len(each):
            common[step] = _median(gates)
    return common


def _median(gates: list[Gate]) -> Gate:
    """Among the gates with the commonest columns and signs, take the median of each number."""
    forms = defaultdict(list)
    for gate in gates:
        form = tuple(tuple((x.column, x.sign, x.other) for x in region) for region in gate.regions)
        forms[form].append(gate.regions)
    regions = []
    for same in zip(*max(forms.values(), key=len), strict=True):
        limits = []
        for alike in zip(*same, strict=True):
            position, slope = map(rounded, np.median([(x.position, x.slope) for x in alike], 0))
            limits.append(alike[0]._replace(position=position, slope=slope))
        regions.append(tuple(limits))
    return Gate(tuple(regions))
