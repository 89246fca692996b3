"""`capsweep report`, on one small study that has the data for every figure."""

import shutil
from pathlib import Path

import matplotlib.colors
import numpy as np
import official_files
import pandas as pd
import pytest
import torch
from helpers import BROWSER, CAPSULES, ROOT, chromium, command, mlflow_runs

import capsweep
from capsweep.data.named import download
from capsweep.data.splits import load_splits
from capsweep.evaluation import inspection
from capsweep.metrics import HIGHER
from capsweep.models import build
from capsweep.report import contents, saved_models
from capsweep.report.figures import effects, routing, search, style, uncertainty
from capsweep.report.figures.colours import COLOURS, GREY
from capsweep.report.figures.evidence import confusion_matrix
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.tables.frames import keys_of, typed
from capsweep.tables.sources import Source
from capsweep.tracking import store

AWKWARD = "_<img src=x onerror=alert(1)> $\\frac$ & 模型"
STUDY = f"""\
data:
  name: smallnorb
  size: 17
  train_size: 20
  test_size: 60
  train_where: {{azimuth: [0, 20]}}
  tests:
    turned: {{rotation: 45, test_size: 20}}
    noisy: {{noise: 0.2}}
    both: {{rotation: 45, noise: 0.9}}
model: {{widths: [4, 2, 2, 2]}}
train: {{recipe: none, epochs: 1, batch_size: 10}}
resources: {{gpus_per_worker: 0}}
seeds: 1
variants:
  '{AWKWARD}': {{seeds: 2}}
  peaked: {{model.concentration: 10}}
  turning: {{data.rotation: 90}}
  em: {{model.name: em, metrics: [routing]}}
  parts: {{model: {{name: generative, widths: [4, 4, 4], parts: 4}}}}
  searched:
    model.prior: beta
    search:
      trials: 6
      finalists: 1
      pruner: none
      space:
        model.concentration: {{low: 1, high: 10, log: true}}
        train.beta: {{low: 0.1, high: 1}}
        model.widths.0: [2, 4, 8]
table:
  baseline: em
  published: [{{source: <b>Others</b>, config: theirs, test_error: 1.4}}]
"""
FIGURES = [
    "curves",
    "methods",
    "roc",
    "confusion",
    "robustness",
    "diagnostics",
    "search-best",
    "search-settings",
    "search-importances",
    "search-concentration-beta",
    "search-front",
    "routing",
    "simplex",
    "heat-maps",
    "error-concentration",
    "bound-curves",
    "bound",
    "bound-search",
    "reliability",
    "entropy",
    "viewpoints",
    "rotation-tested",
    "rotation-trained",
    "generative",
]
IN_VIEW = """
const right = element => element.getBoundingClientRect().right;
const inView = cell => right(cell) <= right(document.body) + 1;
return [...document.querySelector('.fitting').querySelectorAll('table')]
  .filter(table => table.checkVisibility())
  .map(table => [...table.rows].map(row => [...row.cells].filter(inView).map(c => c.innerText)));
"""


def words(text):
    return [word for word in text.split() if word not in ("Δ", "p", "-")]


def assert_legible(figure):
    safe = {matplotlib.colors.to_rgb(colour) for colour in (*COLOURS, GREY)}
    for axes in figure.axes:
        if axes.get_label() == "<colorbar>":
            assert axes.get_ylabel()
            continue
        assert axes.get_xlabel() or figure.get_supxlabel()
        assert axes.get_ylabel() or figure.get_supylabel()
        assert axes.has_data()
        assert {matplotlib.colors.to_rgb(line.get_color()) for line in axes.lines} <= safe
        looks = [(line.get_marker(), line.get_linestyle()) for line in axes.lines]
        assert len(set(looks)) == len(looks)
        shaded = [one for one in (*axes.images, *axes.collections) if one.colorbar]
        assert {one.get_cmap().name.removesuffix("_r") for one in shaded} <= {"viridis", "PuOr"}


@pytest.mark.slow
def test_a_report_has_every_figure_and_opens_alone_in_a_browser(
    study_file, out, tmp_path, capsys, monkeypatch
):
    root = tmp_path / "data"
    official_files.write_smallnorb(root / "smallnorb", [0, 8], [0, 2, 4, 18], [0], side=12)
    folder = capsweep.run(
        study_file(STUDY), out, overrides=[f"data.root={root}"], debug=True
    ).folder
    drawn, files = {}, style.Plot.files

    def checked(plot):
        assert_legible(plot.figure)
        drawn[plot.name] = plot
        return files(plot)

    monkeypatch.setattr(style.Plot, "files", checked)
    monkeypatch.setattr(saved_models, "_MOST_MAPS", 1)
    monkeypatch.setitem(style._SETTINGS, "figure.dpi", 50)
    assert command(capsys, "report", folder) == f"{folder / 'report.html'}\n"
    assert {max(filter(name.startswith, FIGURES), key=len) for name in drawn} == set(FIGURES)
    for name in drawn:
        assert (folder / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    table = capsweep.load_table(folder)
    bars = drawn["methods"].figure.axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(list(table.test_error_mean))
    turned = drawn["rotation-tested"].figure.axes[0].lines[0].get_xydata()
    expected = [[0, 100 - table.test_error_mean[0]], [45, 100 - table.turned_error_mean[0]]]
    assert turned == pytest.approx(np.array(expected))
    (refitted,) = drawn["rotation-tested"].figure.axes[1].lines
    assert refitted.get_ydata()[1] == pytest.approx(100 - table.turned_refitted_error_mean.max())

    client, _, _ = mlflow_runs(out, "study")
    holder = client.get_experiment_by_name("study").tags[store.ATTACHED_TAG]
    attached = {file.path for file in client.list_artifacts(holder, "study")}
    assert {"study/report.html", "study/table.tex", "study/figures"} <= attached
    assert len(client.list_artifacts(holder, "study/figures")) == 2 * len(drawn)
    copy = Path(client.download_artifacts(holder, "study/report.html", str(tmp_path)))
    assert copy.read_bytes() == (folder / "report.html").read_bytes()

    if not all(BROWSER):
        pytest.skip("the rest needs chromium and chromedriver")
    alone = shutil.copy(folder / "report.html", tmp_path / "alone.html")
    with chromium() as browser:
        browser.get(alone.as_uri())
        ask = browser.execute_script
        assert ask("return [...document.images].filter(i => i.naturalWidth > 0).length") == len(
            drawn
        )
        assert ask("return document.images.length + document.scripts.length") == len(drawn)
        assert ask("return performance.getEntriesByType('resource').length") == 0
        assert ask("return document.documentElement.scrollWidth <= innerWidth")
        names = ask("return [...results.tBodies[0].rows].map(row => row.cells[0].innerText)")
        assert (names[0], names[-1]) == (AWKWARD, "theirs [a]")
        text = ask("return document.body.innerText")
        assert "Quoted from <b>Others</b>" in text and "z is global" in text
        assert "no data for" not in text and "Worker time" in text
        assert not browser.get_log("browser")
        whole = ask("return [...results.rows].map(r => [...r.cells].map(c => c.textContent))")
        for width, media in ((1280, "screen"), (360, "screen"), (703, "print")):  # A4, less margins
            metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
            parts = ask(IN_VIEW)
            assert len(parts) > 1 and ask("return document.documentElement.scrollWidth") <= width
            assert all([row[0] for row in part[1:]] == names for part in parts)
            for number, row in enumerate(whole[1:], 1):  # a phone has Δ and p under their metric
                shown = " ".join(cell for part in parts for cell in part[number][1:])
                assert words(shown) == words(" ".join(row[1:])), width


@pytest.mark.slow
def test_a_report_does_without_what_is_gone_and_keeps_the_users_files(
    study_file, out, tmp_path, capsys, monkeypatch
):
    official_files.write_mnist(tmp_path / "data" / "mnist")
    more = ["data.name=mnist", f"data.root={tmp_path / 'data'}", "seeds=1", "train.epochs=1"]
    folder = capsweep.run(study_file(CAPSULES), out, overrides=more, debug=True).folder
    shutil.rmtree(tmp_path / "data")
    monkeypatch.setattr(download, "_fetch", None)
    monkeypatch.setattr(contents, "CONTENTS", {"Routing": {routing.heat_maps: "Maps need a model"}})
    assert "mnist is not in" in command(capsys, "report", folder, stream="err")
    assert (folder / "figures" / "heat-maps.pdf").exists()

    (folder / "figures" / "mine.png").touch()
    shutil.rmtree(folder / "state" / "checkpoints")
    (out / store.DATABASE).unlink()
    said = command(capsys, "report", folder, stream="err")
    assert "checkpoints are missing" in said and "MLflow did not get the report" in said
    assert [file.name for file in (folder / "figures").glob("[!.]*")] == ["mine.png"]
    assert "Maps need a model" in (folder / "report.html").read_text()
    assert "does not exist" in command(capsys, "report", out / "other", status=2, stream="err")


@pytest.mark.slow
def test_errors_are_drawn_against_the_prior_beside_the_matching_control(out, capsys, monkeypatch):
    study = {
        "name": "priors",
        "data": {"name": "digits", "size": 17, "train_size": 200},
        "model": {"widths": [4, 2, 2, 2]},
        "train": {"recipe": None, "epochs": 1, "batch_size": 20, "lr": 0.03},
        "seeds": 2,
        "variants": {
            "wider uniform": {"model": {"prior": "uniform", "widths": [8, 2, 2, 2]}},
            "uniform": {"model.prior": "uniform"},
            "flat": {},
            "peaked": {"model.concentration": 10},
        },
    }
    folder = capsweep.run(study, out, debug=True).folder
    drawn = []
    monkeypatch.setattr(
        contents, "CONTENTS", {"Routing": {effects.error_against_prior: "Needs rows"}}
    )
    monkeypatch.setattr(style.Plot, "files", lambda p: drawn.append(p) or {"png": b"", "pdf": b""})
    command(capsys, "report", folder)
    (plot,) = drawn
    assert_legible(plot.figure)
    errors = capsweep.load_table(folder).set_index("config").test_error_mean
    learned, control = plot.figure.axes[0].lines
    assert learned.get_xydata() == pytest.approx(np.array([[1, errors.flat], [10, errors.peaked]]))
    assert control.get_ydata() == pytest.approx([errors.uniform] * 2)
    assert [one.get_text() for one in plot.figure.legends[0].texts][1:] == ["uniform routing"]
    assert errors.uniform != errors["wider uniform"] and "uniform routing" in plot.caption


@pytest.mark.slow
def test_a_folder_of_format_1_has_a_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(style.Plot, "files", lambda _: {"png": b"", "pdf": b""})
    monkeypatch.setattr(style.Plot, "png", lambda _: b"")
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "format-1")
    assert "has not finished" in command(capsys, "report", folder, stream="err")
    assert {"curves.png", "search-best.png"} <= {file.name for file in folder.glob("figures/*")}
    shutil.rmtree(folder / "state")
    assert "no state/" in command(capsys, "report", folder, stream="err")
    assert "curves.png" not in (names := {file.name for file in folder.glob("figures/*")})
    assert "search-best.png" in names


@pytest.mark.slow
def test_what_is_read_from_a_model(study_file, out):
    path = study_file(CAPSULES + "seeds: 1")
    results = capsweep.run(path, out, overrides=["data.size=21", "train.epochs=1"], debug=True)
    model = capsweep.load_model(results.folder)
    with torch.no_grad():
        for layer in model.net.layers:
            layer.connections.log_concentration.zero_()
        model.net.layers[-1].connections.log_concentration[0, 1, :, 3] = 30  # top right, class 3
    distances = inspection.distances_from_uniform(model, None)
    assert distances == pytest.approx({1: 0, 2: 0, 3: 0.9 / 4}, abs=1e-6)
    maps = inspection.class_maps(model, load_splits(model.config.data).val, most=5)
    assert (maps.grid, maps.field, maps.weighted.shape) == ((2, 2), 17, (5, 21, 21))
    three = maps.connections[3]  # the fields' centres are pixels 8 and 12
    assert [three[8, 12], three[12, 8], three[8, 10], three[0, 20]] == pytest.approx(
        [9, 0, 4.5, 9], abs=1e-4
    )
    assert maps.weighted[0, 8, 12] == pytest.approx(0, abs=1e-6) and maps.weighted[3, 8, 12] > 0


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["conv", "deep", "strided", "own_stems:pooling"])
def test_a_heat_maps_fields_are_the_pixels_that_its_positions_depend_on(stem):
    torch.manual_seed(0)
    settings = {"stem": stem, "widths": [32, 2, 2], "depth": 1, "strides": [2, 1]}
    net = build("uncertain", channels=1, size=120, classes=2, **settings).eval()
    centres, field = inspection.receptive_fields(net, 1)
    images, place = torch.rand(4, 1, 120, 120, requires_grad=True), len(centres) // 2
    net.capsules(images)[-2].poses[:, place * len(centres) + place].square().sum().backward()
    (seen,) = images.grad.abs().sum((0, 1, 2)).nonzero(as_tuple=True)
    assert centres[place] == pytest.approx(float(seen[0] + seen[-1]) / 2, abs=(":" in stem) / 2)
    assert field == (None if ":" in stem else seen[-1] - seen[0] + 1)


@pytest.mark.parametrize("failing", [(), (1, 6), range(7)])
def test_search_figures_show_failed_trials_and_captions_name_only_what_is_drawn(failing):
    space = {"model.concentration": (1, 7), "train.beta": (10, 70)}
    keys = {"search.objective": ["val_error"], "seeds": [0]}
    for key, ends in space.items():
        keys |= {f"search.space.{key}.{end}": ends[n] for n, end in enumerate(("low", "high"))}
    rows = [
        {"config": f"v/{n}", "seed": 10**6, "stage": "search", "params": 9000 + 500 * n}
        | {"model.concentration": n + 1, "train.beta": 10 * n + 10, "epochs": 1}
        | ({"status": "failed"} if n in failing else {"status": "done", "val_error": 9.0 - n})
        for n in range(7)
    ]
    runs = typed(rows, keys_of(rows))
    inputs = ReportInputs(Source("v", "v", runs, {"v": keys}), None, [ReportRow("v", "v", 0, [])])
    places = {
        search.best_so_far: list(failing),
        search.settings: [n + 1 for n in failing],
        search.concentration_and_beta: [n + 1 for n in failing],
        search.front: [9000 + 500 * n for n in failing],
    }
    for draw, expected in places.items():
        (plot,) = draw(inputs)
        axes = plot.figure.axes[0]
        marks = [one for one in axes.collections if one.get_label() == "failed"]
        assert [x for one in marks for x, _ in one.get_offsets()] == expected
        assert all(axes.get_xlim()[0] < x < axes.get_xlim()[1] for x in expected)
        assert ("failed trial" in plot.caption) == bool(failing) and "early" not in plot.caption


def test_the_front_and_the_calibration_bins():
    assert search.unbeaten([(3, 1), (1, 5), (2, 6), (1, 4), (4, 1)]) == [(1, 4), (3, 1)]
    assert search.unbeaten([(3, 7), (1, 5), (2, 4), (1, 4)], HIGHER) == [(1, 5), (3, 7)]
    frame = pd.DataFrame(
        {"label": "a", "predicted": [*"abaa"], "confidence": [0.52, 0.58, 0.95, 1]}
    )
    assert uncertainty.calibration(frame).to_numpy() == pytest.approx(
        np.array([[55, 50, 2], [97.5, 100, 2]])
    )


def test_the_confusion_matrix_counts_what_sensitivity_does():
    calls = {"label": list("aab"), "predicted": list("aaa"), "thresholded": list("abb")}
    predictions = pd.DataFrame(calls)
    assert confusion_matrix(predictions).to_numpy().tolist() == [[1, 1], [0, 1]]
    del predictions["thresholded"]
    assert confusion_matrix(predictions).to_numpy().tolist() == [[2, 0], [1, 0]]
