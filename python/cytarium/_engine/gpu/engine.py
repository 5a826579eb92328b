"""The engine that runs the WGSL shaders."""

import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from cytarium._base.cells import Floats
from cytarium._base.verb import Batches
from cytarium._engine.gpu.adapters import DeviceError
from cytarium._engine.gpu.device import failures, open_device
from cytarium._engine.gpu.mapping import Embedder
from cytarium._engine.gpu.training import Trainer
from cytarium._engine.interface import Codebook, Engine, Epoch, Mapped, Projection, TrainingCells

# polars runs callbacks concurrently. They take turns with the last call's buffers.
_turn = threading.Lock()
_last_mapper: list[Embedder] = []


@dataclass(frozen=True)
class Gpu:
    """Runs on the best adapter. If that fails, `spare` finishes the job, if there is one."""

    spare: Engine | None = None

    def map_cells(
        self, book: Codebook, projection: Projection | None, batches: Batches, out: Mapped
    ) -> None:
        unfinished: deque[tuple[slice, list[Floats]]] = deque()

        def noted() -> Iterator[list[Floats]]:
            for rows, columns in batches:
                unfinished.append((rows, columns))
                yield columns

        try:
            with _mapper(book, projection, len(out.node)) as mapper:
                for done in mapper.run(noted(), out):
                    while unfinished and unfinished[0][0].stop <= done:
                        unfinished.popleft()
        except DeviceError as error:
            self._relief(error).map_cells(book, projection, chain(unfinished, batches), out)

    @contextmanager
    def training(self, cells: TrainingCells, nodes: int) -> Iterator[Epoch]:
        # A fit has buffers of its own and holds no turn, since reading its cells may embed them.
        trainer: Trainer | None = None
        relieved: Epoch | None = None

        def epoch(codes: Floats, count: int) -> NDArray[np.float64]:
            nonlocal trainer, relieved
            if relieved is None:
                try:
                    trainer = trainer or open_trainer()
                    with failures(trainer.device.adapter):
                        return trainer.epoch(codes, count)
                except DeviceError as error:
                    trainer = None
                    relieved = stack.enter_context(self._relief(error).training(cells, nodes))
            return relieved(codes, count)

        def open_trainer() -> Trainer:
            device = open_device()
            with _turn:
                _last_mapper.clear()
            with failures(device.adapter):
                return Trainer(device, cells, nodes)

        with ExitStack() as stack:
            yield epoch
        trainer = None

    def _relief(self, error: DeviceError) -> Engine:
        if self.spare is None:
            raise error
        warnings.warn(f"Finishing on the CPU. {error}", RuntimeWarning, stacklevel=2)
        return self.spare


@contextmanager
def _mapper(book: Codebook, projection: Projection | None, cells: int) -> Iterator[Embedder]:
    """Lend the last call's mapper if it suits, or a new one. One that met an error is dropped."""
    device = open_device()
    with _turn, failures(device.adapter):
        if _last_mapper and not _last_mapper[0].serves(device, book, projection, cells):
            _last_mapper.clear()
        mapper = _last_mapper.pop() if _last_mapper else Embedder(device, book, projection, cells)
        yield mapper
        _last_mapper.append(mapper)
