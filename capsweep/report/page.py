"""`capsweep report`: one HTML file that needs no other, and its figures as files."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.formatting import TextTable, duration, listed
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.report.figures import (
    curves,
    effects,
    evidence,
    methods,
    pictures,
    routing,
    search,
    uncertainty,
)
from capsweep.report.figures.inputs import Material, Variant
from capsweep.report.figures.style import Plot, styled
from capsweep.report.figures.trials import FEWEST_FOR_IMPORTANCES
from capsweep.study.table_settings import relabelled
from capsweep.study.yaml_files import Entry
from capsweep.tables.averaging import variant_of
from capsweep.tables.cells import Cell, Column, format_cells
from capsweep.tables.frames import rows_of
from capsweep.tables.html import fitting
from capsweep.tables.layout import Layout, lay_out
from capsweep.tables.range_edges import edge_warnings
from capsweep.tables.request import chosen_table, unused_choices
from capsweep.tables.runs import runs_frame
from capsweep.tables.sources import Source, load_source
from capsweep.tracking.attachments import TABLE_FILES, attach
from capsweep.trust import stored_code

Drawer = Callable[[Material], Iterator[Plot]]

CONTENTS: dict[str, dict[Drawer, str]] = {
    "Training": {
        curves.learning_curves: "Learning curves need a finished final run's record",
        methods.error_and_time: "Error and step time need two rows",
    },
    "Errors and robustness": {
        evidence.confusion: "A confusion matrix needs a scored test set with one label an image",
        evidence.robustness: (
            "Error against strength needs data.tests with noise, scale, shear, occlusion or attack"
        ),
    },
    "The search": {
        search.best_so_far: "The best so far needs a search",
        search.settings: "Settings against the objective need a search",
        search.importances: (
            f"Importances need {FEWEST_FOR_IMPORTANCES} trials over two or more settings"
        ),
        search.concentration_and_beta: "Concentration against β needs a search over both",
        search.front: "The front of error against size needs trials of different sizes",
    },
    "Routing and the posterior": {
        routing.distance_from_uniform: "The distance from uniform needs a routing model",
        evidence.routing_diagnostics: "Routing diagnostics need capsules, and metrics: [routing]",
        routing.simplex: "The simplex needs uncertain with the Dirichlet prior, and three classes",
        routing.heat_maps: "Heat maps need uncertain with a posterior over its connections",
        effects.error_against_prior: (
            "Error against the prior needs rows that differ in model.concentration or train.beta"
        ),
        curves.bound_curves: "The ELBO through training needs a model with a posterior",
        effects.bound_against_prior: (
            "The ELBO against the prior needs rows or trials that differ in model.concentration "
            "or train.beta"
        ),
    },
    "Uncertainty": {
        uncertainty.reliability: "Reliability needs a scored test set with one label an image",
        uncertainty.entropies: "Entropy histograms need data.ood or a further test set",
        uncertainty.viewpoints: (
            "Entropy against viewpoint needs test images with an attribute such as azimuth"
        ),
    },
    "Rotation and parts": {
        effects.rotation: (
            "Accuracy against rotation needs turned test sets, or rows that differ in data.rotation"
        ),
        pictures.generative: "Templates and coloured parts need an unsupervised model",
    },
}


_MOST_ROWS = 28
_METRICS = "figures"
_INDEX = ".made"  # the files that the last report wrote, so that no others are ever deleted


def write_report(
    path: Path,
    given: Sequence[Entry],
    layout_file: str | None,
    say: Callable[[str], None],
    trust: bool = False,
) -> Path:
    """Reads the records only, so it is safe while the study runs. Returns the page's path."""
    folder = StudyFolder(path.parent if path.is_file() else path)
    folders, digests = [], []
    if folder.exists():
        manifest = folder.manifest()
        folders, digests = manifest.model_folders, manifest.code_digests()
    with stored_code(folder.path, folders, digests, trust):
        return _write(path, folder, given, layout_file, say)


def _write(
    path: Path,
    folder: StudyFolder,
    given: Sequence[Entry],
    layout_file: str | None,
    say: Callable[[str], None],
) -> Path:
    records: list[RunRecord] = []
    if folder.exists():
        manifest, records = folder.manifest(), folder.records()
        source = Source.of(folder, manifest, runs_frame(records, folder.mlflow_ids()))
    else:
        if not path.exists():
            raise InputError(f"{path} does not exist; a report is made from a study's folder")
        source = load_source(path)
    table, choices = chosen_table([source], "md", given, layout_file)
    layout = lay_out(table, choices)
    material = _material(source, folder, records, layout)
    for warning in unused_choices([source], table, choices):
        material.warn(warning)
    sections, needs, files = _draw(material, say)
    sheet = format_cells(layout, for_print=True)
    page = _template().render(
        name=source.name,
        sheet=sheet,
        table=fitting(sheet.columns, sheet.ours, "results"),
        warnings=[_sentence(text) for text in material.warnings],
        cost=fitting(_columns(cost(source, records)), 0, "costs"),
        provenance=provenance(records),
        sections=sections,
        needs=needs,
    )
    written = _save(folder.path / _METRICS, files)
    write_atomically(report := folder.path / "report.html", page.encode(errors="replace"))
    for warning in material.warnings:
        say(f"Warning: {warning}")
    tables = [folder.path / name for name in TABLE_FILES if (folder.path / name).is_file()]
    if records and (problem := attach(folder, records, [report, *tables, *written])):
        say(f"MLflow did not get the report ({problem}).")
    return report


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "." * (text[-1] not in ".?")


def _material(
    source: Source, folder: StudyFolder, records: list[RunRecord], layout: Layout
) -> Material:
    names = list(dict.fromkeys(row["config"] for row in layout.ours))
    done = [run for run in records if run.stage == "final" and run.status == "done"]
    labels = layout.choices.labels
    rows = [
        Variant(name, relabelled(name, labels), n, [run for run in done if run.variant == name])
        for n, name in enumerate(names[:_MOST_ROWS])
    ]
    material = Material(source, folder, rows, any(m.endswith("_accuracy") for m in layout.metrics))
    if len(names) > _MOST_ROWS:
        material.warn(
            f"only the first {_MOST_ROWS} of {len(names):,} rows are drawn; choose them with where"
        )
    if not folder.exists():
        material.warn("this folder has no state/, so only what runs.csv holds is drawn")
    elif folder.is_running() or any(row["missing"] for row in layout.ours):
        material.warn("the study has not finished")
    for warning in edge_warnings(source):
        material.warn(warning)
    return material


def _draw(
    material: Material, say: Callable[[str], None]
) -> tuple[dict[str, list[dict[str, Any]]], list[str], dict[str, bytes]]:
    """The figures by section; what those that are absent need; and their files by name."""
    sections: dict[str, list[dict[str, Any]]] = {}
    needs, files = list[str](), dict[str, bytes]()
    with styled():
        for section, drawers in CONTENTS.items():
            for draw, needed in drawers.items():
                before = len(files)
                for plot in draw(material):
                    say(f"Drawing {plot.name}")
                    own = plot.files()
                    files |= {f"{plot.name}.{kind}": content for kind, content in own.items()}
                    shown = {
                        kind: base64.b64encode(content).decode() for kind, content in own.items()
                    }
                    shown |= {"name": plot.name, "title": plot.title, "caption": plot.caption}
                    inches = plot.figure.get_figwidth()
                    sections.setdefault(section, []).append({**shown, "width": round(120 * inches)})
                needs += [needed] * (len(files) == before)
    return sections, needs, files


def _save(folder: Path, files: dict[str, bytes]) -> list[Path]:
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


def _template() -> jinja2.Template:
    text = resources.files("capsweep.report").joinpath("page.html.jinja").read_text("utf-8")
    settings: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, **settings
    ).from_string(text)


_STATUSES = ("done", "pruned", "failed", "running")


def cost(source: Source, records: Sequence[RunRecord]) -> TextTable:
    """By stage. A run that was copied from another variant's counts as a run, but took no time."""
    copies = {(run.label, run.seed, run.stage) for run in records if run.copy_of}
    totals: dict[str, Counter[str]] = {}
    for run in rows_of(source.runs):
        variant = run["config"] if run["stage"] == "final" else variant_of(run["config"])
        workers = source.variants.get(variant, {}).get("resources.workers", 1)
        amounts = {"runs": 1, run["status"]: 1}
        if (run["config"], run["seed"], run["stage"]) not in copies:
            amounts |= {
                "epochs": run.get("epochs") or 0,
                "time": workers * (run.get("seconds") or 0),
            }
        totals.setdefault(run["stage"], Counter()).update(amounts)
    if len(totals) > 1:
        totals["all"] = sum(totals.values(), Counter())
    counts = ["runs", *(s for s in _STATUSES if any(t[s] for t in totals.values())), "epochs"]
    rows = [
        [stage, *(f"{total[key]:,.0f}" for key in counts), duration(total["time"])]
        for stage, total in totals.items()
    ]
    return TextTable(["Stage", *map(str.capitalize, counts), "Worker time"], rows)


def _columns(table: TextTable) -> list[Column]:
    return [
        Column(title, [Cell(row[place]) for row in table.rows], is_text=place < table.names)
        for place, title in enumerate(table.header)
    ]


def provenance(records: Sequence[RunRecord]) -> dict[str, str]:
    """Every value that the runs have for each fact about their code and machine."""
    facts: dict[str, dict[str, None]] = {}
    for run in records:
        for key, value in (run.environment | {"data": run.data}).items():
            facts.setdefault(key, {})[value] = None
    return {key: listed(list(values)) for key, values in facts.items()}
