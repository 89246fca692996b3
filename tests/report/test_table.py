import csv
import io
import json
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.tables.averaging import make_table
from capsweep.tables.formats import FORMATS
from capsweep.tables.frames import keys_of, typed
from capsweep.tables.sources import load_source, merged_table

RUNS = """\
config,seed,stage,status,train.lr,params,val_error,test_error,data,cause
a/0,1000000,search,done,0.5,1200,0.1,,d1,
a,0,final,done,0.5,1200,2,1,d1,
a,1,final,done,0.5,1200,4,2,d1,
a,2,final,failed,0.5,1200,,,d1,diverged
NA,0,final,done,0.25,99,7,8,d1,
"""


@pytest.fixture
def table_of(tmp_path):
    def table_of(text):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8", newline="")
        return load_source(tmp_path / "runs.csv").table()

    return table_of


def test_only_finished_final_runs_are_averaged_and_failures_are_told(table_of):
    first, second = json.loads(FORMATS["json"](table_of(RUNS)))
    assert (first["n"], first["failed"], first["train.lr"], first["params"]) == (2, 1, 0.5, 1200)
    assert (first["val_error_mean"], first["test_error_std"]) == pytest.approx((3, 0.5**0.5))
    assert (second["config"], second["n"], second["test_error_std"]) == ("NA", 1, None)
    for kind in FORMATS:
        assert "1 of 3 seeds failed (diverged)" in FORMATS[kind](table_of(RUNS))
    assert "1.50 ± 0.71" in FORMATS["text"](table_of(RUNS))
    assert (
        list(csv.DictReader(io.StringIO(FORMATS["csv"](table_of(RUNS)))))[1]["val_error_std"] == ""
    )


@given(st.lists(st.floats(0, 100), min_size=2, max_size=8))
def test_mean_and_sample_deviation(errors):
    runs = [{"config": "a", "stage": "final", "status": "done", "test_error": e} for e in errors]
    (row,) = make_table(typed(runs, keys_of(runs))).rows
    assert row["test_error_mean"] == pytest.approx(statistics.mean(errors), abs=1e-9)
    assert row["test_error_std"] == pytest.approx(statistics.stdev(errors), abs=1e-9)


def test_runs_on_different_data_or_from_different_studies_get_their_own_rows(table_of, tmp_path):
    assert table_of(RUNS + "a,3,final,done,0.5,1200,50,50,d2,\n").column("n") == [2, 1, 1]
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "runs.csv").write_text(RUNS)
    both = merged_table([load_source(tmp_path / "runs.csv"), load_source(tmp_path / "other")])
    assert both.column("study") == [tmp_path.name] * 3 + ["other"] * 2
    assert "other" in FORMATS["md"](both)


def test_names_stay_text(table_of):
    name = "=1+1 | <b> & 50% $x_1$ \\"
    table = table_of(RUNS.replace("NA", name))
    assert r"=1+1 \| \<b\> \& 50% \$x_1\$ \\" in FORMATS["md"](table)
    assert r"\textbar{} \textless{}b\textgreater{} \& 50\% \$x\_1\$ \textb" in FORMATS["latex"](
        table
    )
    assert f"\n'{name}," in FORMATS["csv"](table)
    assert table_of(RUNS.replace("NA", f"'{name}")).column("config")[1] == name


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + RUNS.replace("\n", "\r\n"),
        RUNS.replace(",", ";"),
        "My runs\n\n" + RUNS.replace("test_error", "Test Error") + ",,,,,,,,,\n",
    ],
    ids=["windows", "semicolons", "title"],
)
def test_a_file_that_went_through_a_spreadsheet_gives_the_same_table(table_of, saved):
    assert table_of(saved) == table_of(RUNS)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b\n1,2\n", "needs the columns"),
        (RUNS.replace(",4,2,", ",four,2,"), ":4: val_error is 'four'"),
        (RUNS.replace("failed", "broken"), ":5: status is 'broken'"),
        (RUNS + "a,1,final,done,0.5,1200,4,2,d1,\n", ":7 repeats the run on line 4"),
        (RUNS + "a,5,final\n", ":7 has 3 cells"),
    ],
    ids=["columns", "number", "status", "repeat", "short"],
)
def test_a_bad_file_is_named_with_its_line(table_of, text, said):
    with pytest.raises(InputError, match=said):
        table_of(text)


@pytest.mark.parametrize(
    ("cause", "note"),
    [
        ("paused by the search at epoch 1", "no final run yet"),
        ("seed 1 of this trial has failed", "the search found nothing: 1 of 2 runs failed"),
    ],
)
def test_a_search_with_a_paused_trial_may_yet_find_something(cause, note):
    runs = [
        {"config": "v/0", "stage": "search", "status": "failed"},
        {"config": "v/1", "stage": "search", "status": "pruned", "cause": cause, "val_error": 5.0},
    ]
    assert make_table(typed(runs, keys_of(runs))).column("note") == [note]
