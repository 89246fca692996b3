"""Shipped studies that one command runs in turn, such as the paper's tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from capsweep.data.named.download import no_downloads
from capsweep.data.splits import load_image_set
from capsweep.errors import InputError
from capsweep.formatting import TextTable, duration, listed
from capsweep.study.shipped import SERIES
from capsweep.sweep.dry_run import DryRun, dry_run
from capsweep.sweep.request import Request


def requests_of(series: str, make: Callable[[str], Request]) -> list[Request]:
    """Every study is checked before any is run. `make` gives the request for a study's name."""
    requests = []
    for name in SERIES[series]:
        try:
            request = make(name)
        except InputError as error:
            raise InputError(f"in {name}, one of the studies of {series}: {error}") from None
        if request.study.name != name:
            raise InputError(f"the studies of {series} cannot share a name; give another --out")
        requests.append(request)
    return requests


def check_has_its_sets(requests: Sequence[Request]) -> None:
    """Download what is missing, and raise `InputError` with every set that cannot be had."""
    paragraphs = []
    held_up = set()
    for _, studies, problem in _lacking_sets(requests):
        paragraphs.append(f"For {listed(studies)}: {problem}")
        held_up.update(studies)
    if not paragraphs:
        return
    ready = [request.study.name for request in requests if request.study.name not in held_up]
    if ready:
        names = ", ".join(ready)
        paragraphs.append(f"Meanwhile you can run each of {names}. This command keeps their runs.")
    raise InputError("\n\n".join(["nothing was trained, since data is missing.", *paragraphs]))


def _lacking_sets(requests: Sequence[Request]) -> Iterator[tuple[str, list[str], InputError]]:
    """Each named set that cannot be loaded, the studies that need it, and why."""
    users: dict[tuple[str, Path], dict[str, None]] = defaultdict(dict)
    for request in requests:
        for variant in request.study.variants:
            data = variant.first_config().data
            for origin in data.origins():
                if origin.name and origin.named:
                    users[origin.name, data.folder][request.study.name] = None
    for (name, root), studies in users.items():
        try:
            load_image_set(name, None, root, side=0)
        except InputError as error:
            yield name, list(studies), error


def dry_run_of_all(requests: Sequence[Request]) -> Iterator[str]:
    """Each study's dry run as soon as it is timed, then their total. Nothing is downloaded."""
    costs: dict[str, DryRun] = {}
    uncounted = []
    with no_downloads():
        for request in requests:
            name = request.study.name
            try:
                costs[name] = dry_run(request)
            except InputError as error:
                uncounted.append(f"The total leaves out {name}: {error}\n")
            else:
                yield f"{name}\n\n{costs[name].text}\n"
        yield _totals(costs).text() + "\n"
        yield from uncounted
        for name, studies, problem in _lacking_sets(requests):
            yield f"For {listed(studies)}, a run will first try to download {name}: {problem}\n"


def _totals(costs: dict[str, DryRun]) -> TextTable:
    total = DryRun(
        text="",
        runs=sum(cost.runs for cost in costs.values()),
        seconds=sum(cost.seconds for cost in costs.values()),
        gpu_seconds=sum(cost.gpu_seconds for cost in costs.values()),
    )
    rows = []
    for name, cost in (costs | {"total": total}).items():
        gpu_hours = f"{cost.gpu_seconds / 3600:.3g}"
        rows.append([name, str(cost.runs), duration(cost.seconds), gpu_hours])
    return TextTable(["study", "runs", "time", "GPU-hours"], rows)
