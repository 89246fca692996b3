"""The report as a colleague gets it: its winners, methods and files, and no local path."""

import base64
import html
import io
import re
import shutil
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pytest
import scans
from helpers import BROWSER, chromium, command
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score

import capsweep
from capsweep.report import contents
from capsweep.report.figures import classes, evidence, methods, rates, search, style
from capsweep.report.figures.marks import FAILED
from capsweep.report.local_paths import PathRemover
from capsweep.report.methods_text import RowFacts, methods_paragraph
from capsweep.study.data_facts import DataFacts, SplitFacts
from capsweep.study.dotted import flatten
from capsweep.study.loading import load_study
from capsweep.study.table_settings import TableChoices

FRAGILE = """\
from pathlib import Path

from torch import nn


class Net(nn.Linear):
    def forward(self, images):
        if self.training and self.hidden == 4 and len(images) == 32:
            Path(__file__).with_name("lost.pt").read_bytes()
        return super().forward(images.flatten(1))


def build(channels, size, classes, hidden=8):
    net = Net(channels * size * size, classes)
    net.hidden = hidden
    return net
"""
TUNED_AND_NOT = """\
data: {name: digits, size: 8, shift: 0, train_size: 128, val_size: 100}
model: {name: "fragile:build"}
train: {epochs: 2, batch_size: 32}
resources: {gpus_per_worker: 0}
seeds: 2
variants:
  tuned:
    search:
      sampler: grid
      finalists: 1
      pruner: none
      space: {model.hidden: [4, 8], train.lr: [1.0e-5, 1.0e-4, 1.0e-2]}
  broken: {model.hidden: 4, seeds: 1}
  plain: {}
table: {baseline: plain}
"""


def text_of(markup):
    bare = re.sub(r"<style>.*?</style>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", bare)).split())


def saved(markup, name):
    (content,) = re.findall(rf'download="{name}" href="data:[^,]+,([^"]*)"', markup)
    return base64.b64decode(content).decode()


def keep_plots(monkeypatch, *drawers):
    plots = {}
    monkeypatch.setattr(contents, "CONTENTS", {"Figures": dict.fromkeys(drawers, "")})

    def kept(plot):
        plots[plot.name] = plot
        return {"png": plot.png(), "pdf": b""}

    monkeypatch.setattr(style.Plot, "files", kept)
    return plots


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_trial_that_fails_reaches_the_page_and_its_path_does_not(
    out, tmp_path, capsys, monkeypatch
):
    home = tmp_path / "Jo Doe"
    home.mkdir()
    (home / "fragile.py").write_text(FRAGILE)
    (home / "study.yaml").write_text(TUNED_AND_NOT)
    results = capsweep.run(home / "study.yaml", out, debug=True)
    folder = results.folder
    assert "Jo Doe" in (folder / "table.tex").read_text()
    next(folder.glob("state/predictions/*/test.parquet")).write_text("damaged")
    keep_plots(monkeypatch, search.best_so_far, methods.error_and_time, evidence.confusion)
    said = command(capsys, "report", folder, stream="err")
    assert f"capsweep run {folder / 'study.yaml'}" in said

    markup = (folder / "report.html").read_text()
    text, latex, csv = text_of(markup), saved(markup, "table.tex"), saved(markup, "table.csv")
    for content in (markup, latex, csv):
        assert tmp_path.name not in content and "Jo Doe" not in content
    assert re.search(r"Of 6 trials, 3 finished and 3 failed. Trials .* failed: .*…/lost.pt", text)
    assert "is damaged, and is left out" in text and "lost.pt" in latex and "lost.pt" in csv
    assert re.search(r"tuned [^a-z]*6 trials, 3.0 runs 2 .* plain [^a-z]*none 2", text)
    assert "not tuned alike" in text and "No search tuned broken, plain." in latex
    assert "Learning rate 0.01 1e-05, 0.0001, 0.01 train.lr" in text
    assert "edge of the searched range: learning rate (upper)" in text
    runs = results.runs
    best = runs[(runs.stage == "search") & (runs.status == "done")].sort_values("val_error")
    number, error = best.config.iloc[0].partition("/")[2], best.val_error.iloc[0]
    assert f"{number} (winner) {error:.2f} 1 8 0.01" in text
    assert "trained on 128 of 1,337 images, validated on 100 images and tested on 360" in text
    errors = pd.read_csv(io.StringIO(csv)).test_error_mean
    assert list(errors) == pytest.approx(list(results.table.test_error_mean), nan_ok=True)

    figure = markup.partition('<figure id="search-best')[2].partition("</figure>")[0]
    for picture in re.findall(r'data:image/png;base64,([^"]+)', figure):  # a phone's, and the other
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB"))
        is_a_mark = (pixels == list(bytes.fromhex(FAILED["color"][1:]))).all(2)
        assert is_a_mark[: len(pixels) // 8].any()
        assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all()


@pytest.fixture
def cross_validated(study_file, out, tmp_path):
    patients = scans.write_scans(tmp_path / "scans.npz")
    study = scans.STUDY.format(path=tmp_path / "scans.npz") + (
        "variants:\n"
        "  plain: {}\n"
        "  tuned: {search: {sampler: grid, finalists: 1, space: {train.lr: [0.003, 0.03]}}}\n"
        "table: {baseline: plain}\n"
    )
    return capsweep.run(
        study_file(study), out, overrides=["data.test_folds=2"], debug=True
    ), patients


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_cross_validated_page_agrees_with_its_table(cross_validated, capsys, monkeypatch):
    results, patients = cross_validated
    plots = keep_plots(monkeypatch, classes.class_curves, methods.error_and_time)
    command(capsys, "report", results.folder)
    text = text_of((results.folder / "report.html").read_text())
    ill = np.count_nonzero(patients % 3 == 0)
    assert f"“scans.npz”, in 2 classes (affected: {ill}; healthy: {len(patients) - ill})" in text
    assert "2-fold cross-validation" in text and "with the same patient" in text
    assert "The positive class is “affected”" in text and f"affected (positive) {ill} " in text
    finals = results.runs[results.runs.stage == "final"].set_index("config")
    rates = [finals["train.lr"][f"tuned data.test_fold={fold}"].iloc[0] for fold in (1, 2)]
    assert f"Learning rate {rates[0]} {rates[1]} 0.003, 0.03" in text

    table = results.table
    bars = plots["methods"].figure.axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx(list(table.test_error_mean))
    _, *lines = plots["roc"].figure.axes[0].lines
    for line, auc in zip(lines, table.test_auc_mean, strict=True):
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) / 100 == pytest.approx(auc, abs=0.3)
        assert f"AUC {auc:.1f}" in line.get_label()


@pytest.mark.long
@pytest.mark.skipif(not all(BROWSER), reason="needs chromium and chromedriver")
def test_a_browser_saves_the_files_and_a_phone_gets_legible_figures(
    cross_validated, tmp_path, capsys
):
    from selenium.webdriver.support.wait import WebDriverWait

    folder = cross_validated[0].folder
    command(capsys, "report", folder)
    downloads = tmp_path / "downloads"
    with chromium() as browser:
        allowed = {"behavior": "allow", "downloadPath": str(downloads)}
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", allowed)
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get(shutil.copy(folder / "report.html", tmp_path / "alone.html").as_uri())
        for link, name in (("LaTeX", "table.tex"), ("CSV", "table.csv")):
            browser.find_element("link text", link).click()
            WebDriverWait(browser, 120).until(lambda _, name=name: (downloads / name).exists())
        ask = browser.execute_script
        assert ask("return document.documentElement.scrollWidth") <= 390
        scales = ask("return [...document.images].map(i => i.width / i.naturalWidth)")
    label = style._SETTINGS["font.size"] / 72 * style._SETTINGS["figure.dpi"]  # in the file
    assert min(scales) * label > 11
    assert (downloads / "table.tex").read_text() == (folder / "table.tex").read_text()
    assert list(pd.read_csv(downloads / "table.csv").config) == ["plain", "tuned"]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6)), min_size=2, max_size=12))
def test_the_curves_enclose_scikit_learns_areas(images):
    is_member, scores = map(np.array, zip((True, 3), (False, 3), *images, strict=True))
    positives = rates.positives(is_member, scores)
    auc = roc_auc_score(is_member, scores)
    assert classes.roc(positives).mean() == pytest.approx(auc, abs=0.005)
    precision = average_precision_score(is_member, scores)
    assert classes.precision_recall(positives).mean() == pytest.approx(precision, abs=0.01)
    shares, means = calibration_curve(is_member, scores / 6, n_bins=3)
    bins = rates.binned(is_member, scores / 6, np.linspace(0, 1, 4))
    assert [*bins.shares, *bins.probabilities] == pytest.approx([*shares, *means])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no file /home/jo/a.pt; see ~/runs/x.log.", "no file …/a.pt; see …/x.log."),
        ("No such file: '/mnt/my disk/a b.pt'", "No such file: '…/a b.pt'"),
        ("in /data/Jo Doe/scans/1.png, /data/x", "in …/1.png, …/x"),
        ("data.path=/a/b (timm:/c/d) sqlite:////e/f.db", "data.path=…/b (timm:…/d) …/f.db"),
        ("T-shirt/top, 1/2/3, a / b / c, <b>x</b>, https://host/a/b, row/3", None),
    ],
)
def test_only_absolute_paths_are_cut(text, expected):
    assert PathRemover(["/data/Jo Doe/scans"])(text) == (expected or text)


@given(st.lists(st.text("QZé_.- ", min_size=1).map("Q{}Q".format), min_size=1, max_size=4))
def test_no_folder_of_a_known_path_is_left(folders):
    path = str(PurePosixPath("/", *folders, "file"))
    assert PathRemover([path])(f"cannot read {path}: gone") == "cannot read …/file: gone"


def test_the_methods_say_what_the_rows_and_test_sets_are(study_file):
    study = load_study(
        study_file(
            "data: {name: smallnorb, size: [40, 32], train_where: {azimuth: [0, 20]}, flip: true}\n"
            "data.tests.foggy: {noise: 0.2}\n"
            "train: {epochs: 5, lr: 0.01, keep: best}\n"
            "variants: {a: {}, b: {model: resnet20, search.space.train.lr: [0.1, 0.2]}}"
        )
    )
    part = SplitFacts(by_class=[30, 10], objects=4)
    tests = dict.fromkeys(["test", "novel", "foggy"], part)
    images = DataFacts(classes=["x", "y"], train=part, val=part, tests=tests, came_with_test=True)
    images.grouped_by = ["label", "instance"]
    rows = [
        RowFacts(row.name, flatten(row.to_tree()), dict(row.space), [images], budget=6)
        for row in study.variants
    ]
    text = methods_paragraph(rows, TableChoices())
    for part in (
        "“smallnorb” (LeCun, Huang and Bottou), in 2 classes.",
        "tested on 40 images (4 groups).",
        "group of images with the same label and instance.",
        "only images with azimuth 0 or 20, and the test set “novel” has the others (40 images)",
        "“foggy” has the test images with Gaussian noise of standard deviation 0.2",
        "b is ResNet-20 (He et al. 2016).",
        "40 × 32 pixels (height × width)",
        "horizontal flips",
        "For a, the peak learning rate was 0.01.",
        "For a, no hyperparameter search was run. For b, the search chose learning rate",
        "budget of 6 full training runs",
        "± the sample standard deviation over seeds",
    ):
        assert part in text
