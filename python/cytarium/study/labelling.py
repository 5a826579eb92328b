"""The one pass over a part's events: clean, transform, label, write and count them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cytarium._base.queries import held_whole
from cytarium._engine.choice import Workload, settled
from cytarium.cleanup.model import ARTIFACT
from cytarium.mondrian.joining import label_pairs
from cytarium.mondrian.proportions import Sums, predict_summing
from cytarium.quality import count_uncovered
from cytarium.study.doubts import Checks
from cytarium.study.folder import ARTIFACTS, CELLS
from cytarium.study.model import Study
from cytarium.study.parts import Load, Part, path_of
from cytarium.study.preprocessing import Preprocessing, naming_files
from cytarium.study.splicing import SPLICED, Splicer, save_pieces
from cytarium.study.summaries import LABELS, Tables, labels_of, sample_medians

_NEIGHBOURS = 40


@dataclass(frozen=True)
class Labelling:
    """All that a worker needs to finish a part."""

    study: Study
    preprocessing: Preprocessing
    checks: Checks
    samples: Sequence[str]
    events: int
    """Those of the whole study, which tell whether a GPU repays its start."""
    device: str
    splicer: Splicer | None
    """There is none on workers."""

    def finish(self, part: Part) -> None:
        """Save the part's cells, artifacts and counts, and its medians if it is whole."""
        with part.drafted() as draft:
            for number, load in enumerate(part.loads()):
                tables, sums = self._joined(load)
                with naming_files([span.file for span in part.spans]):
                    tables |= self._summed(tables, sums, part.whole)
                pieces = {name: tables.pop(name) for name in SPLICED if name in tables}
                for name, table in tables.items():
                    table.write_ipc(path_of(draft, number, name))
                save_pieces(pieces, part, draft, number, self.splicer)
        if self.splicer:
            self.splicer.finished(part)

    def _joined(self, load: Load) -> tuple[Tables, Sums]:
        """Label file by file, so that one on another scale shows. This empties `load`."""
        found, sums = defaultdict[str, list[pl.DataFrame]](list), Sums()
        while load:
            file, first, events = load.pop(0)
            with naming_files([file]):
                for name, table in self._labelled(events, first, sums).items():
                    found[name].append(table)
        return {name: pl.concat(own, rechunk=len(own) > 1) for name, own in found.items()}, sums

    def _labelled(self, events: pl.DataFrame, first: int, sums: Sums) -> Tables:
        """Do as `Study.label` does, and add to `sums` by the same prediction."""
        study, preprocessing, tables = self.study, self.preprocessing, {}
        cells, artifacts = preprocessing.split(events, first)
        nodes, markers = study.som.codes.shape
        device = settled(self.device, Workload(self.events, markers, nodes, _NEIGHBOURS))
        embedded = study.som.embed(cells.lazy(), coverage=True, device=device)
        if study.gates:
            pieces = predict_summing(study.gates._predictor(None), cells, "sample", sums)
            types = pl.concat(pieces, rechunk=True)
            embedded = held_whole(embedded).hstack(types.cast({pl.Enum: pl.String})).lazy()
        tables[CELLS] = held_whole(study._subdivided(embedded, device))
        coded = tables[CELLS].with_columns(types["cell_type"]) if study.gates else tables[CELLS]
        tables[LABELS] = labels_of(coded, study, self.checks, self.samples)
        if artifacts is not None:
            tables[ARTIFACTS] = artifacts
        if preprocessing.conditions:
            tables["removed"] = preprocessing.removed(events.lazy())
        return tables

    def _summed(self, tables: Tables, sums: Sums, whole: bool) -> Tables:
        cells, study, gates = tables[CELLS], self.study, self.study.gates
        found, labels = {}, tables[LABELS]
        if ARTIFACTS in tables:
            found["artifacts"] = tables[ARTIFACTS].group_by("sample", ARTIFACT).len("count")
        if cells.is_empty():
            return found
        keys = ["sample", "cluster", *["cell_type"] * bool(gates)]
        counts = count_uncovered(labels.with_columns(cells["uncovered"]), *keys)
        found["counts"] = counts.cast({pl.Enum: pl.String})
        if gates:
            found["sums"] = pl.DataFrame({"sample": list(sums), "sums": np.array([*sums.values()])})
            coded = cells.with_columns(labels["cell_type"])
            found["pairs"] = label_pairs(coded.lazy(), gates.tree())
        if self.checks.markers:
            found["weights"] = self.checks.weights(labels, cells["cell_type_probability"])
        if whole:
            markers = self.preprocessing.markers
            marked = labels.hstack(list(map(cells.get_column, markers)))
            found |= sample_medians(study, self.checks, marked, markers)
        return found
