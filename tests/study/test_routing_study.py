"""`where-routing-helps` is a fair comparison, and its figure has the table's differences."""

import runpy
from collections import defaultdict

import official_files as files
import pandas as pd
import pytest
from helpers import ROOT

import capsweep
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study
from capsweep.training.run import count_params

STUDY = "where-routing-helps"


def rows_by_place():
    places = defaultdict(dict)
    for variant in load_study(find_study(STUDY)).variants:
        place, model = variant.name.split(": ")
        places[place][model] = variant
    return places


def test_the_rows_of_a_place_have_equal_parameters_images_training_and_budgets():
    places = rows_by_place()
    assert len(places) == 4
    for rows in places.values():
        assert list(rows) == ["learned", "uniform", "CNN"]
        learned = rows["learned"].first_config()
        shape = (learned.data.named.channels, len(learned.data.named.classes))
        for row in rows.values():
            config = row.first_config()
            wanted = count_params(learned, *shape)
            assert count_params(config, *shape) == pytest.approx(wanted, rel=0.03)
            assert config.data == learned.data
            assert config.train.model_copy(update={"beta": learned.train.beta}) == learned.train
            assert row.search.whole_runs == rows["learned"].search.whole_runs
            assert row.seeds == rows["learned"].seeds


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_the_figure_has_learned_routing_less_each_rival_of_its_place(tmp_path, out):
    files.write_smallnorb(tmp_path / "smallnorb", [0], [0, 2, 4, 18, 30, 32, 34], [0], side=12)
    files.write_mnist(tmp_path / "mnist")
    small = [f"data.root={tmp_path}", "data.train_size=16", "data.val_size=0.2", "search=none"]
    small += ["train.epochs=1", "seeds=2", "resources.gpus_per_worker=0"]
    for place in ("few images", "paper's widths"):
        small += [f"variants.{row.name}=none" for row in rows_by_place()[place].values()]
    results = capsweep.run(STUDY, out, overrides=small, debug=True)

    runpy.run_path(str(ROOT / "scripts/plot_routing.py"))["write_differences"](results.folder)
    found = pd.read_csv(results.folder / "differences.csv")
    assert list(found.metric) == ["test_error", "novel_error"] * 2
    assert list(found.paired) == [False, True] * 2
    table = results.table.set_index("config")
    for one in found.itertuples():
        means = table[f"{one.metric}_mean"]
        gap = means[f"{one.place}: learned"] - means[f"{one.place}: {one.rival}"]
        assert one.difference == pytest.approx(gap)
        assert one.low <= one.difference <= one.high
    assert (results.folder / "differences.png").read_bytes().startswith(b"\x89PNG")
