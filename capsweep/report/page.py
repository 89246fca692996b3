"""`capsweep report`: one HTML file that needs no other, and its figures as files."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib import resources
from pathlib import Path

import jinja2

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.records.seeds import finished_seeds
from capsweep.report import parallel
from capsweep.report.costs import cost_columns, provenance
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.report.local_paths import PathRemover
from capsweep.report.saved_models import inspect_models
from capsweep.study.folds import row_of
from capsweep.study.table_settings import relabelled
from capsweep.study.yaml_files import Entry
from capsweep.tables.folds import joined_runs
from capsweep.tables.frames import unique
from capsweep.tables.html import fitting
from capsweep.tables.layout import Layout, lay_out
from capsweep.tables.range_edges import edge_warnings
from capsweep.tables.request import chosen_table, unused_choices
from capsweep.tables.runs import runs_frame
from capsweep.tables.sources import Source, load_source
from capsweep.tracking.attachments import TABLE_FILES, attach
from capsweep.trust import stored_code

_MOST_ROWS = 28
_FIGURES = "figures"
_INDEX = ".made"  # the files that the last report wrote, so that no others are ever deleted


def write_report(
    path: Path, given: Sequence[Entry], layout_file: str | None, trust: bool = False
) -> Path:
    """Write the page, and return its path. It is safe while the study runs."""
    folder = StudyFolder(path.parent if path.is_file() else path)
    manifest = folder.manifest() if folder.exists() else None
    code_folders = manifest.model_folders if manifest else []
    code_digests = manifest.code_digests() if manifest else []
    with stored_code(folder.path, code_folders, code_digests, trust):
        return _write(path, folder, manifest, given, layout_file)


def _write(
    path: Path,
    folder: StudyFolder,
    manifest: Manifest | None,
    given: Sequence[Entry],
    layout_file: str | None,
) -> Path:
    records: list[RunRecord] = []
    if manifest:
        records = folder.records()
        source = Source.of(folder, manifest, runs_frame(records, folder.mlflow_ids()))
    elif path.exists():
        source = load_source(path)
    else:
        raise InputError(f"{path} does not exist; a report is made from a study's folder")
    table, choices = chosen_table([source], "md", given, layout_file)
    layout = lay_out(table, choices)
    hide = PathRemover(_known_paths(source, folder, manifest))
    inputs = _inputs(source, folder, records, layout, hide)
    for warning in unused_choices([source], table, choices):
        inputs.warn(warning)

    with parallel.started(partial(inspect_models, inputs)) as inspection:
        # These load matplotlib and SciPy, while the other process loads torch.
        from capsweep.report import contents, opening

        _add_answers(inputs, records)
        texts = {
            "results": opening.results(inputs, layout, hide),
            "by_class": opening.by_class(inputs, records, hide),
            "searches": opening.searches(inputs, hide),
            "methods": opening.methods(inputs, layout),
        }
        template = _template(hide)
        drawn = contents.draw_figures(inputs, inspection)
    page = template.render(
        name=source.name,
        warnings=[_sentence(text) for text in inputs.warnings],
        has_folds=any(row.folds for row in inputs.rows),
        sections=drawn.sections,
        cost=fitting(cost_columns(source, records), 0, "costs"),
        provenance=provenance(records),
        needs=drawn.needs,
        **texts,
    )
    figures = _save(folder.path / _FIGURES, drawn.files)
    report = folder.path / "report.html"
    write_atomically(report, page.encode(errors="replace"))
    for warning, advice in inputs.warnings.items():
        say(f"Warning: {warning}. {advice}" if advice else f"Warning: {warning}")
    for warning in edge_warnings(source):
        say(f"Warning: {warning}")

    if records:
        tables = [folder.path / name for name in TABLE_FILES if (folder.path / name).is_file()]
        problem = attach(folder, records, [report, *tables, *figures])
        if problem:
            say(f"MLflow did not get the report ({problem}).")
    return report


def _known_paths(source: Source, folder: StudyFolder, manifest: Manifest | None) -> list[str]:
    paths = [str(folder.path.resolve()), str(Path.home())]
    if manifest:
        paths += manifest.model_folders
    for settings in source.variants.values():
        paths += [value for value in settings.values() if isinstance(value, str)]
    return unique(paths)


def _add_answers(inputs: ReportInputs, records: list[RunRecord]) -> None:
    """Of test folds, only the first has its search drawn."""
    from capsweep.report.answers import answer_of

    specs = inputs.source.specs
    for row in inputs.rows:
        name = row.variants[0]
        if name in specs and specs[name].search:
            runs = [run for run in records if run.variant == name]
            inputs.answers[name] = answer_of(specs[name], runs)


def _sentence(text: str) -> str:
    if not text.endswith((".", "?")):
        text += "."
    return text[0].upper() + text[1:]


def _inputs(
    source: Source, folder: StudyFolder, records: list[RunRecord], layout: Layout, hide: PathRemover
) -> ReportInputs:
    names = unique(row["config"] for row in layout.ours)
    seeds = finished_seeds(records)
    finals = source.runs.only("stage", "final")
    variants = unique([*source.variants, *finals.column("config")])
    joined = joined_runs(finals).rows
    folds_by_row = defaultdict(list)
    for variant in variants:
        if row_of(variant) != variant:
            folds_by_row[row_of(variant)].append(variant)
    rows = []
    for index, name in enumerate(names[:_MOST_ROWS]):
        label = hide(relabelled(name, layout.choices.labels))
        runs = list(itertools.chain.from_iterable(seeds.get(name, [])))
        folds = folds_by_row[name]
        of_the_row = [run for run in joined if run["config"] == name and run["status"] == "done"]
        rows.append(ReportRow(name, label, index, runs, folds, of_the_row if folds else []))
    shows_accuracy = any(metric.endswith("_accuracy") for metric in layout.metrics)
    inputs = ReportInputs(source, folder, rows, shows_accuracy)
    if len(names) > _MOST_ROWS:
        inputs.warn(
            f"only the first {_MOST_ROWS} of {len(names):,} rows are drawn; choose them with where"
        )
    if not folder.exists():
        inputs.warn("this folder has no state/, so only what runs.csv holds is drawn")
    elif folder.is_running() or any(row["missing"] for row in layout.ours):
        inputs.warn("the study has not finished")
    return inputs


def _save(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """Write the figures' files, and delete those of the last report that this one lacks."""
    index = folder / _INDEX
    earlier = set(index.read_text("utf-8").split()) if index.is_file() else set()
    if not files and not earlier:
        return []
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    for file in folder.iterdir():
        if file.name in earlier and file.name not in files:
            file.unlink()
    write_atomically(index, "\n".join(files))
    return [folder / name for name in files]


def _template(hide: PathRemover) -> jinja2.Template:
    text = resources.files("capsweep.report").joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["without_paths"] = hide
    return environment.from_string(text)
