"""Settling a panel: what the user says, then what the files show, or a stop if neither tells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cytarium._base.checks import listing
from cytarium._base.names import match_names
from cytarium.io.cohort import Cohort
from cytarium.io.panel.channels import choose_channels
from cytarium.io.panel.model import Entry, Panel, PanelError
from cytarium.io.panel.scales import settle_scales
from cytarium.transforms import Arcsinh


def settle_panel(
    given: Panel | None,
    cohort: Cohort,
    notes: list[str],
    markers: Sequence[str] | None = None,
    cofactor: float | None = None,
) -> Panel:
    """Return a panel with every class and transform fixed.

    `markers` become the only lineage markers, and every marker in use gets `cofactor`.
    """
    panel, doubts = (given, {}) if given else choose_channels(cohort)
    columns = cohort.files[0].columns
    entries = {e.marker: e for e in panel.entries if e.marker in columns or e.use != "none"}
    if markers is not None:
        entries |= {name: replace(entries[name], use="none", transform=None) for name in doubts}
        entries, doubts = _with_lineage(entries, markers, cohort), {}
    if cofactor is not None:
        asked = Arcsinh(cofactor)
        entries |= {
            n: replace(e, transform=asked, reason="as asked")
            for n, e in entries.items()
            if e.analysed
        }
    if text := [
        n for n, e in entries.items() if e.use != "none" and not cohort.schema[n].is_numeric()
    ]:
        raise ValueError(f"The panel names {listing(text)} as markers, but they hold text.")
    if not given and not any(entry.analysed for entry in entries.values()):
        why = listing((f"{name}: {entry.reason}" for name, entry in entries.items()), 40)
        raise ValueError(f"No column looks like a marker ({why}). Give a panel that names them.")
    panel, unsure = settle_scales(replace(panel, entries=tuple(entries.values())), cohort, notes)
    if doubts := unsure | doubts:
        raise _unsettled(panel, doubts, cohort)
    return panel


def _with_lineage(
    entries: Mapping[str, Entry], markers: Sequence[str], cohort: Cohort
) -> dict[str, Entry]:
    numeric = [name for name, kind in cohort.schema.items() if kind.is_numeric()]
    wanted = [markers] if isinstance(markers, str) else markers
    found = {
        n: replace(e, use="functional") if e.use == "lineage" else e for n, e in entries.items()
    }
    for name in match_names(wanted, numeric, "`markers`").values():
        entry = found.get(name, Entry(cohort.files[0].columns[name].channel, name, "none", None))
        transform = entry.transform if entry.analysed else entry.transform or "open"
        found[name] = replace(entry, use="lineage", transform=transform)
    return found


def _unsettled(guess: Panel, doubts: Mapping[str, str], cohort: Cohort) -> PanelError:
    entries = [
        replace(e, reason=f"CHECK: {doubts[e.marker]}") if e.marker in doubts else e
        for e in guess.entries
    ]
    lines: dict[str, list[str]] = {}
    for line, entry in enumerate(entries, 2):
        if entry.marker in doubts:
            lines.setdefault(doubts[entry.marker], []).append(f"{line} ({entry.marker})")
    asks = (
        f"Check line{'s' * (len(found) > 1)} {', '.join(found[:6])}"
        f"{f' and {len(found) - 6} more' * (len(found) > 6)} of the panel: {doubt}."
        for doubt, found in lines.items()
    )
    return PanelError(
        f"Cannot settle the panel of {cohort.files[0].path}. {' '.join(asks)}",
        replace(guess, entries=tuple(entries)),
    )
