"""Shipped studies, own images, `eval` and `predict`, end to end in this process."""

import io
import shutil

import mlflow.pyfunc
import numpy as np
import official_files as files
import pandas as pd
import pytest
import torch
from helpers import CAPSULES, LINEAR, ROOT, command, mlflow_runs, numbers, records
from pictures import png, two_classes, write

import capsweep
from capsweep.data.generated_sets import affine
from capsweep.data.novel_views import novel_views
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.models.catalog import MODELS
from capsweep.records.folder import StudyFolder
from capsweep.study.configs import make_config
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study, shipped_studies
from capsweep.study.yaml_files import to_yaml

SMALL = ["seeds=1", "train.epochs=1", "train.batch_size=8", "model.widths=4,2,2,2"]
SMALL += ["resources.gpus_per_worker=0"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    files.write_smallnorb(root / "smallnorb", [0, 1, 2, 8], [0, 2, 4, 18, 30, 32, 34], [0], side=12)
    files.write_mnist(root / "mnist")
    files.write_mnist(root / "fashion-mnist")
    files.write_affnist(root / "affnist")
    files.write_svhn(root / "svhn")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "more", "columns"),
    [
        ("smallnorb-azimuth", [], ["novel_error", "matched_novel_error"]),
        ("smallnorb-elevation", ["train.recipe=ours"], ["novel_error"]),
        ("smallnorb", [], []),
        (
            "affnist",
            ["data.val_size=20", "data.tests=affnist,generated-affine"],
            ["affnist_error", "generated-affine_error"],
        ),
        ("svhn", [], []),
        ("multimnist", ["data.val_size=20", "data.test_pairs=2"], ["test_exact_error"]),
        ("figure2-viewpoints", [], ["lowest_error", "highest_error"]),
        ("figure3-entropy", ["data.val_size=20"], ["affnist_error", "test_auroc"]),
    ],
)
@pytest.mark.usefixtures("without_mlflow")
def test_a_protocol_runs_with_a_small_override(root, out, study, more, columns, capsys):
    rows = dict.fromkeys(
        variant.name.partition(" data.")[0] for variant in load_study(find_study(study)).variants
    )
    dropped = [f"variants.{name}=none" for name in list(rows)[1:-1]]
    small = [
        *SMALL,
        f"data.root={root}",
        "data.train_size=16",
        "data.test_size=10",
        *dropped,
        *more,
    ]
    results = capsweep.run(study, out, overrides=small, debug=True)
    assert not results.problems and results.runs[["test_error", *columns]].notna().all().all()
    assert set(results.table["train.recipe"]) == {
        "ours" if "train.recipe=ours" in more else "paper"
    }
    printed = (results.folder / "table.md").read_text()
    assert ("Quoted from De Sousa Ribeiro" in printed) != study.startswith("figure")
    plain = command(capsys, "table", results.folder, "--format", "csv")
    assert plain == (results.folder / "table.csv").read_text()
    assert results.table.note.str.contains("not on the set's official files").all()
    for run, note in zip(records(results.folder), results.table.note, strict=True):
        assert ("never reached" in note) == (run.config.train.target_error is not None)
        assert ("val_error" in run.metrics()) != run.config.data.refit


@pytest.mark.slow
def test_a_search_can_aim_at_affine_copies_of_the_validation_images(root, out, study_file):
    path = study_file(
        f"data: {{name: mnist, root: {root}, size: 20, resize: 14, train_size: 32, val_size: 30}}\n"
        "search: {objective: val_affine_error, finalists: 1, space: {train.lr: [0.01, 0.1]}}"
    )
    with pytest.raises(capsweep.InputError, match=r"needs data\.affine_val: true"):
        load_study(path)
    with pytest.raises(capsweep.InputError, match="28×28 images of mnist"):
        load_study(path, ["data.affine_val=true", "data.name=digits"])
    results = capsweep.run(path, out, overrides=[*SMALL, "data.affine_val=true"], debug=True)
    (final,) = (run for run in records(results.folder) if run.stage == "final")
    warped = affine(load_splits(final.config.data).val)
    guesses = capsweep.load_model(results.folder).net
    images = Preprocessing.of(final.config.data, 1).plain(
        torch.as_tensor(warped.loaded().pixels), True
    )
    wrong = guesses(images).argmax(1).numpy() != warped.labels
    assert results.table.val_affine_error_mean[0] == pytest.approx(100 * wrong.mean())


@pytest.mark.slow
def test_a_search_can_aim_at_novel_views_of_the_validation_objects(root, out, study_file):
    path = study_file(
        f"data: {{name: smallnorb, root: {root}, size: 20, train_where: {{azimuth: [0]}}}}\n"
        "search: {objective: val_novel_error, finalists: 1, space: {train.lr: [0.01, 0.1]}}"
    )
    with pytest.raises(capsweep.InputError, match=r"needs data\.novel_val: true"):
        load_study(path)
    results = capsweep.run(path, out, overrides=[*SMALL, "data.novel_val=true"], debug=True)
    (final,) = (run for run in records(results.folder) if run.stage == "final")
    splits = load_splits(final.config.data)
    views = novel_views(splits.left_out, splits.val).loaded()
    images = Preprocessing.of(final.config.data, 2).plain(torch.as_tensor(views.pixels), False)
    wrong = capsweep.load_model(results.folder).net(images).argmax(1).numpy() != views.labels
    assert results.table.val_novel_error_mean[0] == pytest.approx(100 * wrong.mean())
    assert "novel views too" in " ".join(final.notes)


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_studies())
def test_every_shipped_study_loads_and_opens_with_its_facts(name):
    assert load_study(find_study(name)).name == name
    assert all(
        f"# {fact}:" in find_study(name).read_text()
        for fact in ("Source", "Command", "Cost", "Expected")
    )


@pytest.mark.parametrize(
    ("study", "rows"),
    [
        ("smallnorb-azimuth", ["capsules 32-8-8-8", "capsules 128-16-32-32", "em"]),
        ("smallnorb-elevation", ["capsules 32-8-8-8", "capsules 128-16-32-32", "em"]),
        ("smallnorb", ["capsules 32-8-8-8", "em", "resnet20"]),
        ("multimnist", ["capsules 64-8-16-16", "capsules 128-16-32-32"]),
    ],
)
def test_the_papers_studies_keep_their_released_names_and_rows(study, rows):
    variants = load_study(find_study(study), [f"variants.{row}.seeds=1" for row in rows]).variants
    assert [one.name for one in variants if len(one.seeds) == 1] == rows


def test_a_recipe_gives_defaults_which_the_study_can_still_set():
    def settings(*overrides):
        config = load_study(find_study("svhn"), overrides).variants[0].first_config()
        return (
            config.train.lr,
            config.train.schedule,
            config.train.batch_size,
            config.model["concentration"],
        )

    assert settings() == (1e-3, "constant", 128, 1)
    assert settings("train.recipe=ours") == (1e-2, "cosine", 128, 10)
    assert settings("train.lr=0.5")[0] == 0.5


def test_the_strong_recipe_is_the_published_winner_of_its_search():
    (winner,) = load_study(ROOT / "results/published/recipe-search/best.yaml", []).variants
    found = winner.first_config()
    plain = {"model.widths": [32, 8, 8, 8], "train.epochs": 8, "train.batch_size": 64}
    strong = make_config(plain | {"data.name": "smallnorb", "train.recipe": "strong"})
    assert strong.model == found.model
    assert strong.train.model_copy(update={"recipe": None}) == found.train
    for name in ("standardise", "brightness", "contrast", "scale", "shear", "flip"):
        assert getattr(strong.data, name) == getattr(found.data, name)


@pytest.mark.parametrize(
    ("settings", "brightness"),
    [
        ({}, 1),
        ({"data.standardise": "after_crop"}, 1),
        ({"data.standardise": False}, 0.2),
        ({"model.stem": "timm:resnet18.a1_in1k", "data.size": 64}, 0.2),
        ({"data.standardise": False, "data.brightness": 1}, 1),
    ],
)
def test_the_strong_recipe_brightens_by_about_one_deviation(settings, brightness):
    assert make_config({"train.recipe": "strong"} | settings).data.brightness == brightness


def test_a_stored_search_of_standardising_keeps_the_brightness_of_each_choice(study_file):
    text = "train: {recipe: strong}\nsearch: {space: {data.standardise: [true, false]}}"
    (variant,) = load_study(study_file(to_yaml(load_study(study_file(text)).to_tree()))).variants
    configs = (variant.config({"data.standardise": choice}) for choice in (True, False))
    assert [config.data.brightness for config in configs] == [1, 0.2]


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.supervised])
def test_the_strong_recipe_suits_every_classifier_and_keeps_an_authors_network(name):
    config = make_config({"data.name": "smallnorb", "model.name": name, "train.recipe": "strong"})
    assert config.train.mixup == 0.2
    if "stem" in config.model:
        assert config.model["stem"] == ("conv" if MODELS[name].form == "authors" else "deep")


@pytest.mark.slow
def test_own_pictures_go_from_a_study_to_predictions(tmp_path, out, capsys):
    folder = write(tmp_path / "my pictures", two_classes(count=20))
    (tmp_path / "study.yaml").write_text("data: {path: my pictures, size: 18}\ntrain: {lr: 0.03}")
    said = command(capsys, "data", folder, "--sheet", tmp_path / "sheet.png")
    assert "all            27    5     8" in said and (tmp_path / "sheet.png").stat().st_size
    results = capsweep.run(
        tmp_path / "study.yaml", out, overrides=[*SMALL, "train.epochs=4"], debug=True
    )
    (run,) = records(results.folder)
    kept = pd.read_parquet(StudyFolder(results.folder).predictions(run)["test"])
    assert list(kept.label) == [file.partition("/")[0] for file in kept.file] and len(kept) == 8

    def predicted(*arguments, status=0):
        return pd.read_csv(io.StringIO(command(capsys, "predict", *arguments, status=status)))

    alone = shutil.copy(StudyFolder(results.folder).checkpoint(run), tmp_path / "model")
    moved = folder.rename(tmp_path / "moved")
    rows = predicted(alone, *(moved / name for name in kept.file))
    assert list(rows) == ["input", "label", "confidence", "entropy"]
    assert list(rows.label) == list(kept.predicted.replace("=dark", "'=dark"))
    assert list(rows.entropy) == pytest.approx(list(kept.entropy), rel=1e-3)
    assert list(predicted(alone, moved / kept.file[0], "--samples", "5").entropy) != [
        rows.entropy[0]
    ]

    array = np.random.default_rng(0).integers(160, 240, (2, 30, 30, 3), np.uint8)
    np.save(tmp_path / "stack.npy", array)
    write(moved, {"broken.jpg": "x"})
    rows = predicted(results.folder, moved / "nope.jpg", moved, tmp_path / "stack.npy", status=2)
    assert len(rows) == 42 and rows.input.iloc[-1].endswith("stack.npy[1]")

    client, _, (child,) = mlflow_runs(out, "study")
    logged = client.download_artifacts(child.info.run_id, "model")
    served = mlflow.pyfunc.load_model(logged).predict(array)
    assert list(served.confidence) == pytest.approx(list(rows.confidence[-2:]), rel=1e-4)
    direct = capsweep.load_model(alone)(torch.tensor(array).permute(0, 3, 1, 2) / 255).softmax(1)
    assert list(served.confidence) == pytest.approx(direct.amax(1).tolist(), rel=1e-4)
    assert not [
        path for path in (out / "mlartifacts").rglob("*") if path.suffix in (".pkl", ".pt", ".pth")
    ]

    again = [*SMALL, "train.epochs=4", "seeds=2", f"data.path={moved}"]
    (moved / "broken.jpg").unlink()
    assert list(
        capsweep.run(tmp_path / "study.yaml", out, overrides=again, debug=True).table.n
    ) == [2]
    write(moved, {"=dark/new.png": png(99)})
    runs = capsweep.run(tmp_path / "study.yaml", out, overrides=again, debug=True).runs
    assert list(runs.stage) == ["superseded"] * 2 + ["final"] * 2 and runs.data.nunique() == 2


@pytest.mark.slow
def test_eval_keeps_the_studys_spread_and_refuses_an_ambiguous_set(
    study_file, out, tmp_path, capsys
):
    path = study_file(CAPSULES + "seeds: 1\ntable: {spread: bootstrap, metrics: [val_error]}")
    folder = capsweep.run(path, out, debug=True).folder
    said = command(capsys, "eval", folder, "data.tests.turned.rotation=90")
    assert "turned_error" in said and "bootstrap interval" in said
    np.savez(tmp_path / "deep.npz", x=np.full((2, 8, 8), 4000, np.uint16), y=[3, 7])
    deep = f"data.tests.deep.path={tmp_path}/deep.npz"
    assert "fewer than 16 bits" in command(capsys, "eval", folder, deep, status=2, stream="err")


@pytest.mark.slow
def test_eval_adds_a_column_without_training(study_file, out, tmp_path, capsys):
    path = study_file(CAPSULES + "seeds: 2")
    folder = capsweep.run(path, out, debug=True).folder
    before, saved = numbers(folder), [p.read_bytes() for p in sorted(folder.rglob("*.safetensors"))]
    write(tmp_path / "My Scans", {f"{n}/x.png": png(n) for n in (3, 7)})
    scans = f"data.tests.my-scans.path={tmp_path}/My Scans"
    said = command(capsys, "eval", folder, "data.tests.turned.rotation=90", scans)
    assert "turned_error" in said and "my-scans_error" in said
    assert [p.read_bytes() for p in sorted(folder.rglob("*.safetensors"))] == saved
    after = numbers(folder)
    assert all(
        after[key][1] == history and scores.items() < after[key][2].items()
        for key, (_, history, scores) in before.items()
    )
    assert "turned_error_mean" in mlflow_runs(out, "study")[1]["study"].data.metrics

    from_the_start = capsweep.run(
        path, out, overrides=["name=b", "data.tests.turned.rotation=90"], debug=True
    )
    assert "turned_error" not in capsweep.run(path, out, debug=True).runs
    assert "leaves out my-scans, turned" in capsys.readouterr().err
    sets = ["data.tests.turned.rotation=90", "data.tests.sevens.where.label=7"]
    later = capsweep.run(path, out, overrides=sets, debug=True).runs
    assert list(later.turned_error) == list(from_the_start.runs.turned_error)
    assert (
        later.sevens_error.notna().all() and len(list(folder.glob("state/scores/*/turned*"))) == 2
    )
    assert "eval trains nothing" in command(
        capsys, "eval", folder, "train.lr=1", status=2, stream="err"
    )
    assert "data.ood.path was unset and is now" in command(
        capsys, "eval", folder, "data.ood.path=others", status=2, stream="err"
    )


@pytest.mark.slow
def test_a_search_keeps_under_its_cap_and_can_maximise(study_file, out):
    space = "space: {model.hidden: {low: 1, high: 40}}"
    path = study_file(
        f"{LINEAR}seeds: 1\ndata.ood: {{name: digits, rotation: 180}}\n"
        f"search: {{trials: 4, finalists: 1, max_params: 800, objective: val_auroc, {space}}}"
    )
    runs = capsweep.run(path, out, debug=True).runs
    search = runs[runs.stage == "search"]
    assert len(search) == 4 and runs.params.max() <= 800 and search.test_auroc.isna().all()
    assert (
        runs["model.hidden"].iloc[-1]
        == search["model.hidden"][search[search.status == "done"].val_auroc.idxmax()]
    )
    with pytest.raises(capsweep.InputError, match="smallest model found"):
        capsweep.run(path, out, overrides=["name=b", "search.max_params=10"], debug=True)
