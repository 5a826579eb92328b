"""The commands. Each imports the library only once `--threads` has been set."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cytarium
from cytarium._base.runtime import reuse_memory
from cytarium.cli.explore import explore
from cytarium.cli.terminal import say

# Polars only reads and writes here, and its buffers grow with its threads. Kernels use them all.
_POLARS_THREADS = 4
_COMPENSATE = {"auto": "auto", "always": True, "never": False, "assume": "assume"}

app = typer.Typer(
    help=cytarium.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


FilesArgument = Annotated[
    list[str], Argument(metavar="FILES", help="FCS, Parquet or CSV files, folders or patterns.")
]
OutOption = Annotated[
    Path, Option("--out", "-o", metavar="DIR", help="The folder for the results.")
]
SamplesOption = Annotated[
    str | None, _option("FILE", "A sample sheet, with a column of file names.")
]
CompensateOption = Annotated[
    str | None, _option("HOW", "auto (the default), assume, always, never, or a matrix file.")
]
DatasetOption = Annotated[
    int | None, _option("N", "The data set of FCS files that hold several, from 0.")
]
GroupOption = Annotated[str | None, _option("COLUMN", "Compare samples by this column.")]
LevelsOption = Annotated[
    str | None, _option("A,B,...", "The groups to compare, the baseline first.")
]
PairOption = Annotated[
    str | None, _option("COLUMN", "Pair the samples by this column, such as the patient.")
]
BlockOption = Annotated[
    str | None, _option("COLUMN", "Compare only within blocks, such as batches.")
]
UnitOption = Annotated[
    str | None, _option("COLUMN", "Count the replicates of each of these once, such as mice.")
]
CovariatesOption = Annotated[
    list[str] | None,
    Option("--covariates", "--covariate", metavar="A,B,...", help="Adjust for these columns."),
]
TrendOption = Annotated[bool, Option("--trend", help="Test a line over the group's numbers.")]
StepsOption = Annotated[
    bool, Option("--trend-steps", help="Test a line over the levels, evenly spaced.")
]
InteractionOption = Annotated[
    str | None, _option("COLUMN", "Test whether the effect differs by this column.")
]
CrossedOption = Annotated[str | None, _option("A,B,...", "Its levels, the baseline first.")]
MethodOption = Annotated[str | None, _option("NAME", "linear (the default) or ranks.")]
NoCleanOption = Annotated[
    bool, Option("--no-clean", help="Keep clogs, beads, debris, doublets and dead cells.")
]
GateOption = Annotated[
    list[str] | None,
    _option("STEP:GATE", "Change the clean-up, as in 'debris: FSC-A < 30000' or 'dead: off'."),
]
AnchorOption = Annotated[
    str | None, _option("CONDITION", "The sample in every batch, as in 'donor == NY068'.")
]
ColorOption = Annotated[str | None, _option("COLUMN", "Colour embedding.png by this column.")]
DeviceOption = Annotated[str, _option("auto|cpu|gpu", "Where the map is trained and applied.")]
ThreadsOption = Annotated[
    int | None,
    Option(min=1, max=1024, metavar="N", help="The most threads to use on this machine."),
]
SchedulerOption = Annotated[
    str | None, _option("ADDRESS", "Spread the files over this Dask cluster.")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace an earlier run's results.")]
QuietOption = Annotated[bool, Option("--quiet", "-q", help="Print only notes and errors.")]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        say(f"cytarium {cytarium.__version__}")
        raise typer.Exit


@app.command(no_args_is_help=True)
def run(
    files: FilesArgument,
    out: OutOption,
    samples: SamplesOption = None,
    panel: Annotated[
        str | None, _option("FILE", "The channels to use. By default, inferred.")
    ] = None,
    markers: Annotated[str | None, _option("A,B,...", "Map only these markers.")] = None,
    cofactor: Annotated[float | None, _option("X", "Use arcsinh(x / X) on every marker.")] = None,
    compensate: CompensateOption = None,
    dataset: DatasetOption = None,
    common: Annotated[
        bool, Option("--common", help="Use the channels that all files have.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        _option("CONDITION", "Keep only such events, as in 'DNA1 > 100'. May be repeated."),
    ] = None,
    no_clean: NoCleanOption = False,
    gate: GateOption = None,
    batch: Annotated[
        str | None, _option("COLUMN", "Correct the markers for these batches.")
    ] = None,
    anchor: AnchorOption = None,
    table: Annotated[str | None, _option("FILE", "A marker table, to name cell types by.")] = None,
    control: Annotated[
        list[str] | None,
        _option("MARKER:CONDITION", "The cells that are negative, as in 'CD69: dose == 0'."),
    ] = None,
    cut: Annotated[
        list[str] | None, _option("MARKER:VALUE", "Pin a cut, as in 'CD4: 2' or 'CD4 in P01: 2'.")
    ] = None,
    labels: Annotated[str | None, _option("COLUMN|FILE", "The known types of some cells.")] = None,
    pooled: Annotated[bool, Option("--pooled", help="Give every sample the same cuts.")] = False,
    group: GroupOption = None,
    levels: LevelsOption = None,
    pair: PairOption = None,
    block: BlockOption = None,
    unit: UnitOption = None,
    covariates: CovariatesOption = None,
    trend: TrendOption = False,
    trend_steps: StepsOption = False,
    interaction: InteractionOption = None,
    interaction_levels: CrossedOption = None,
    method: MethodOption = None,
    grid: Annotated[str, _option("WxH", "The sides of the map.")] = "24x24",
    clusters: Annotated[int | None, _option("K", "How many clusters. By default, chosen.")] = None,
    layout: Annotated[str, _option("NAME", "tsne, grid, stretch or umap.")] = "tsne",
    color: ColorOption = None,
    seed: Annotated[int, _option("N", "The same seed gives the same results.")] = 0,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Clean, map, gate and compare the cells of some files.

    --keep, --gate, --control and --cut may be repeated.
    """
    _analyse("run", **locals())


@app.command(no_args_is_help=True)
def apply(
    model: Annotated[str, Argument(metavar="MODEL", help="The folder of a run, or its model.npz.")],
    files: FilesArgument,
    out: OutOption,
    samples: SamplesOption = None,
    compensate: CompensateOption = None,
    dataset: DatasetOption = None,
    no_clean: NoCleanOption = False,
    gate: GateOption = None,
    anchor: AnchorOption = None,
    group: GroupOption = None,
    levels: LevelsOption = None,
    pair: PairOption = None,
    block: BlockOption = None,
    unit: UnitOption = None,
    covariates: CovariatesOption = None,
    trend: TrendOption = False,
    trend_steps: StepsOption = False,
    interaction: InteractionOption = None,
    interaction_levels: CrossedOption = None,
    method: MethodOption = None,
    color: ColorOption = None,
    device: DeviceOption = "auto",
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Replay a run's panel, filters, clean-up, map and gates on other files."""
    _analyse("apply", **locals())


app.command(no_args_is_help=True)(explore)


@app.command()
def info(
    files: Annotated[
        list[str] | None, Argument(metavar="FILES", help="Files of cells, or models.")
    ] = None,
    keywords: Annotated[bool, Option("--keywords", help="List every FCS keyword too.")] = False,
) -> None:
    """Show what files hold or, with none, the version and the devices."""
    from cytarium.cli.info import show_files, show_machine

    show_files(files, keywords) if files else show_machine()


@app.command()
def demo(
    out: OutOption = Path("demo"), threads: ThreadsOption = None, overwrite: OverwriteOption = False
) -> None:
    """Simulate a study as FCS files, and run all of it."""
    with _session(threads, None, False) as start:
        from cytarium.cli.demo import run_demo

        start(partial(run_demo, out), overwrite=overwrite)


@contextmanager
def _session(
    threads: int | None, scheduler: str | None, quiet: bool
) -> Iterator[Callable[..., None]]:
    """Yield a function that makes a call with the right workers, and says where its results are."""
    if "polars" not in sys.modules:
        reuse_memory()
    threads = threads or cytarium.threads()
    cytarium.set_threads(threads)
    if "numpy" not in sys.modules:
        # The few small matrix products here would only keep its other threads spinning.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, _POLARS_THREADS))

    def log(line: str) -> None:
        if not quiet or line.startswith("Note: "):
            say(line)

    def start(call: Callable[..., Any], **options: Any) -> None:
        if scheduler is not None:
            from cytarium.study.jobs import dask_executor

            options["executor"] = stack.enter_context(dask_executor(scheduler, log))
        results = call(**options, log=log)
        log(f"\nResults: {results.folder}\nPicture: {results.picture}\nReport:  {results.report}")

    try:
        with ExitStack() as stack:
            stack.callback(cytarium.set_threads, None)
            # A batch system's request to stop is treated as Ctrl-C.
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, earlier)
            if scheduler is None:
                from cytarium._base.drawers import drawers

                stack.enter_context(drawers())
            yield start
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes the run.", err=True)
        raise typer.Exit(130) from None


def _analyse(
    verb: str,
    files: list[str],
    threads: int | None,
    scheduler: str | None,
    quiet: bool,
    **given: Any,
) -> None:
    """Call `run` or `apply`, whose arguments are named as the options are."""
    with _session(threads, scheduler, quiet) as start:
        from cytarium.study.command import split_list

        options = {name: value for name, value in given.items() if value is not None}
        for name in options.keys() & {"markers", "levels", "interaction_levels"}:
            options[name] = split_list(options[name])
        options["covariates"] = [n for text in given["covariates"] or () for n in split_list(text)]
        options["clean"] = not options.pop("no_clean")
        if options.pop("trend_steps"):
            options["trend"] = "steps"
        if how := options.get("compensate"):
            options["compensate"] = _COMPENSATE.get(how.casefold(), how)
        if "grid" in options:
            options["grid"] = _sides(options["grid"])
        start(getattr(cytarium, verb), paths=files, **options)


def _sides(grid: str) -> list[int]:
    if not re.fullmatch(r"\s*\d{1,9}(\s*[xX,\N{MULTIPLICATION SIGN} ]\s*\d{1,9}){0,2}\s*", grid):
        raise ValueError(f"`grid` must be like 24x24 or 10x10x10, not {grid!r}.")
    sides = [int(side) for side in re.findall(r"\d+", grid)]
    return sides * 2 if len(sides) == 1 else sides
