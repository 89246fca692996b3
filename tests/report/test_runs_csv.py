"""`runs.csv` as spreadsheets save it again."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.tables.csv_cells import parse
from capsweep.tables.outputs import table_of_studies

HEADER = "config,seed,stage,status,model.kernels,model.concentration,train.lr,data.train_size,"
HEADER += "params,seconds,val_loss,test_error,test_auroc,cause\n"
RUNS = f"""{HEADER}\
café,0,final,done,"5,3",2.5,0.001,10000,148570,1.433,0.25,1.125,0.9,
café,1,final,done,"5,3",2.5,0.001,10000,148570,1433.5,0.5,2.5,0.75,
cnn,0,final,done,"5,3,3",10.0,1.5e-05,2000,1200,2.0,1.25,7.0,0.5,
"""


@pytest.fixture
def table_of(tmp_path):
    def table_of(text, encoding="utf-8"):
        (tmp_path / "runs.csv").write_bytes(text.encode(encoding))
        return table_of_studies([tmp_path / "runs.csv"])

    return table_of


def saved(separator, point=".", thousands=""):
    def spelled(cell):
        if not re.fullmatch(r"[\d.e-]+", cell):
            return cell
        whole, dot, rest = cell.partition(".")
        return f"{int(whole):,}".replace(",", thousands) + point * bool(dot) + rest

    rows = [list(map(spelled, row)) for row in csv.reader(io.StringIO(RUNS))]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("marks", [",", ",.", ",\u202f", ".,", ".'"])
def test_any_separator_and_decimal_mark_give_the_same_table(table_of, separator, marks):
    table = table_of(saved(separator, *marks))
    assert table.equals(table_of(RUNS))
    assert (table.seconds_mean[0], table["model.kernels"][0]) == (pytest.approx(717.4665), "5,3")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_read_and_a_guess_is_told(table_of, capsys, encoding):
    assert table_of("sep=;\r\n" + saved(";", ","), encoding).equals(table_of(RUNS))
    assert ("is not UTF-8" in capsys.readouterr().err) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (",2.5,0.75", ",-250,0.75", ":3: test_error is -250, which is impossible"),
        (",2.5,0.75", ",−250,0.75", ":3: test_error is −250, which is impossible"),
        (",7.0,", ",100.5,", ":4: test_error is 100.5, .* from 0 to 100"),
        (",0.9,", ",90,", ":2: test_auroc is 90, .* from 0 to 1"),
        (",0.25,", ",-0.25,", ":2: val_loss is -0.25"),
        (",1.433,", ",-1,", ":2: seconds is -1"),
        (",1200,", ",12.5,", ":4: params is 12.5, .* whole"),
        ("cnn,0", "cnn,nan", ":4: seed is 'nan'"),
        (",7.0,", ",1e999,", ":4: test_error is '1e999'"),
        ("0.9,\n", '0.9,"cut\n', ":2 opens a quote"),
    ],
)
def test_an_impossible_value_is_refused_with_its_line(table_of, old, new, said):
    with pytest.raises(InputError, match=said):
        table_of(RUNS.replace(old, new))


def test_a_number_with_two_readings_is_refused(table_of):
    with pytest.raises(InputError, match=r":2: seconds is 1,433, which could be 1433 or 1\.433"):
        table_of("config;seed;stage;status;seconds;test_error\na;0;final;done;1,433;2\n")


@given(st.floats(-1e15, 1e15), st.sampled_from(".,"))
def test_any_number_comes_back(number, mark):
    assert parse("elbo", repr(number).replace(".", mark), mark) == number
