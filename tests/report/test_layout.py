"""The choices of `capsweep table`, on a bare `runs.csv`."""

import csv
import io
import json
import re
import shutil
import subprocess

import pytest
import scipy.stats
from helpers import command
from hypothesis import example, given
from hypothesis import strategies as st

from capsweep.metrics import metric_of
from capsweep.study.table_settings import TableChoices
from capsweep.tables import cells as digits
from capsweep.tables import latex
from capsweep.tables.averaging import make_table
from capsweep.tables.frames import keys_of, typed
from capsweep.tables.layout import lay_out

ERRORS = {
    ("caps", 100): [4.0, 4.2, 4.4],
    ("caps", 200): [2.0, 2.1, 2.2],
    ("wide", 100): [4.1, 4.5, 4.3],
    ("wide", 200): [1.0, 1.1, None],
    ("cnn", 100): [9.0, 9.2, 9.1],
    ("cnn", 200): [6.0, 6.3, 6.6],
}
MODELS = {"caps": ("uncertain", 148_570), "wide": ("uncertain", 581_802), "cnn": ("cnn", 2_400_000)}
HEADER = "config,seed,stage,status,model.name,data.train_size,params,val_error,test_error,data\n"
PUBLISHED = """\
table:
  columns: data.train_size
  metrics: [test_error, params]
  published:
    - source: Someone et al. 2020
      cite: someone_2020
      config: caps
      params: 0.14M
      rows:
        - {data.train_size: 100, test_error: 0.10 ± 0.010}
        - {data.train_size: 200, test_accuracy: 99.50}
"""


def write_runs(path, names=None):
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(HEADER)
        csv.writer(file).writerows(
            [
                f"{(names or {}).get(name, name)} data.train_size={size}",
                *(seed, "final", "done" if error else "failed", MODELS[name][0], size),
                *(MODELS[name][1], error and error + 1, error, f"d{size}"),
            ]
            for (name, size), errors in ERRORS.items()
            for seed, error in enumerate(errors)
        )
    return path


@pytest.fixture
def table(tmp_path, capsys):
    runs = write_runs(tmp_path / "runs.csv")
    return lambda *more, **how: command(capsys, "table", runs, *more, **how)


def rows(table, *choices):
    return json.loads(table("--format", "json", *choices))


def cells(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in (lines[0], *lines[2:])]


def test_only_elbos_that_bound_the_same_thing_compete(tmp_path, capsys):
    models = [("generative", False, 600), ("vae", None, 500), ("generative", True, 700)]
    lines = ["config,seed,stage,status,model.name,model.canonicalise,val_error,val_elbo"]
    for name, option, elbo in [*models, ("scae", None, 800)]:
        lines += [f"{elbo},{n},final,done,{name},{option or ''},5,{elbo + n}" for n in range(3)]
    (runs := tmp_path / "runs.csv").write_text("\n".join(lines))
    printed = command(capsys, "table", runs, "metrics=val_elbo", "--format", "md")
    assert re.findall(r"\*\*(\d+)", printed) == ["601"] and "do not compare them" in printed
    assert "do not compare" not in command(capsys, "table", runs, "metrics=val_error")


def test_a_pivot_has_a_column_for_each_value_and_shows_the_failed_seed(table):
    printed = table(
        "--format", "md", "columns=data.train_size", "rows=config", "metrics=tests,params"
    )
    assert cells(printed) == [
        [
            *("config", "params", "data.train_size=100: n", "data.train_size=100: test_error"),
            *("data.train_size=200: n", "data.train_size=200: test_error"),
        ],
        ["caps", "0.15M", "3", "**4.20 ± 0.20**", "3", "2.10 ± 0.10"],
        ["wide", "0.58M", "3", "**4.30 ± 0.20**", "2 of 3", "**1.05 ± 0.07**"],
        ["cnn", "2.4M", "3", "9.10 ± 0.10", "3", "6.30 ± 0.30"],
    ]
    assert "sample deviation" in printed and "Bold marks" in printed
    assert "wide data.train_size=200: 1 of 3 seeds failed" in printed
    wide = rows(table, "columns=data.train_size")[1]
    assert [wide[f"{key}[data.train_size=200]"] for key in ("test_error_n", "failed")] == [2, 1]


def test_bold_compares_rows_on_the_same_data_unless_told_otherwise(table):
    def best(*choices):
        return [bool(row["test_error_best"]) for row in rows(table, "metrics=test_error", *choices)]

    assert best() == best("accuracy=false") == [True, False, True, True, False, False]
    assert best("bold=all") == [False, False, False, True, False, False]
    assert not any(best("bold=none")) and "Bold" not in table("--format", "md", "bold=false")
    assert "not all on the same data" in table()


def test_accuracy_mirrors_the_error(table):
    errors, accuracies = rows(table, "baseline=cnn"), rows(table, "baseline=cnn", "accuracy=true")
    for error, accuracy in zip(errors[:4], accuracies, strict=False):
        assert accuracy["test_accuracy_low"] == pytest.approx(100 - error["test_error_high"])
        assert accuracy["test_accuracy_diff"] == pytest.approx(-error["test_error_diff"])
        for same in ("std", "p_holm", "best"):
            assert accuracy[f"test_accuracy_{same}"] == pytest.approx(error[f"test_error_{same}"])
    assert "Accuracies are percentages" in table("metrics=test_accuracy")


def test_each_row_is_set_against_the_baseline_on_its_own_data(table):
    found = rows(table, "baseline=cnn")
    ps = []
    for row, (name, size) in zip(found[:4], ERRORS, strict=False):
        ours = [error for error in ERRORS[name, size] if error]
        expected = scipy.stats.ttest_ind(ours, ERRORS["cnn", size], equal_var=False)
        assert row["baseline"] == f"cnn data.train_size={size}"
        interval = (row["test_error_diff_low"], row["test_error_diff_high"])
        if len(ours) == 3:
            assert interval == pytest.approx(expected.confidence_interval())
            assert row["test_error_p"] == pytest.approx(expected.pvalue)
        else:  # Banerjee: √(12.706² × 0.0025 + 4.303² × 0.03)
            assert interval == pytest.approx((-5.25 - 0.979, -5.25 + 0.979), abs=1e-3)
        ps.append(row["test_error_p"])
    assert min(row["test_error_p_holm"] for row in found[:4]) == pytest.approx(6 * min(ps))
    assert found[4]["test_error_diff"] is None
    assert re.search(r"-4\.90 \[-5\.3\d, -4\.\d\d\] +<0\.001", table("baseline=cnn"))
    assert "Not on the baseline's data" in table("baseline=cnn data.train_size=100")


@pytest.mark.parametrize(
    ("ours", "theirs", "warned"),
    [(3, 3, False), (5, 5, False), (1, 3, False), (2, 2, True), (3, 5, False), (5, 2, False)],
)
def test_a_note_names_rows_whose_interval_is_rough(tmp_path, capsys, ours, theirs, warned):
    lines = [
        f"{name},{seed},final,done,cnn,100,10,1,{1 + seed / 10},d\n"
        for name, n in (("caps", ours), ("cnn", theirs))
        for seed in range(n)
    ]
    (tmp_path / "runs.csv").write_text(HEADER + "".join(lines))
    printed = command(capsys, "table", tmp_path / "runs.csv", "baseline=cnn")
    assert "Δ is the difference from cnn" in printed
    assert ("may be too narrow: caps." in printed) == warned
    assert ("interval, or Banerjee's at unequal n" in printed) == (1 < ours != theirs)


def test_where_every_row_would_be_bold_none_is_and_the_caption_says_why(table):
    close = ["where.config=caps,wide", "metrics=test_error"]
    for kind, bold in (("text", " *"), ("md", "**"), ("latex", r"\textbf")):
        printed = table("--format", kind, *close, "where.data.train_size=100")
        assert bold not in printed and "marks each" not in printed
        assert "No row is marked as best, because none can be told from the best" in printed
    assert [row["test_error_best"] for row in rows(table, *close)] == [False, False, False, True]
    assert "Where no row can be told from the best, none is marked." in table(*close)
    assert "none is marked" not in table("metrics=test_error")


@given(st.lists(st.floats(0, 6), min_size=3, max_size=6, unique=True), st.integers(0, 5))
@example([0, 2.5, 30, 2.6], 1)
@example([0, 2.5, 30, 31], 1)
def test_bold_and_p_give_one_verdict(gaps, place):
    baseline = place % len(gaps)
    runs = [
        {"config": f"r{row}", "seed": seed, "stage": "final", "status": "done", "test_error": error}
        for row, gap in enumerate(gaps)
        for seed, error in enumerate([gap, gap + 1, gap + 2])
    ]
    layout = lay_out(make_table(typed(runs, keys_of(runs))), TableChoices(baseline=f"r{baseline}"))
    best, base = layout.ours[gaps.index(min(gaps))], layout.ours[baseline]
    for row in layout.ours:
        if row is not base and best in (row, base):
            loser = base if row is best else row
            is_bold = loser["test_error_best"] or loser["test_error_tied"]
            assert is_bold == (row["test_error_p_holm"] >= 0.05)


def test_bold_has_holms_correction(tmp_path, capsys):
    """Against the best, Welch's p is 0.038 for `near`, which counts twice beside `close`."""
    gaps = {"best": 0, "near": 2.5, "close": 1, "far": 30}
    lines = [
        f"{name},{seed},final,done,{gap + seed}" for name, gap in gaps.items() for seed in range(3)
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["config,seed,stage,status,test_error", *lines]))
    printed = command(capsys, "table", tmp_path / "runs.csv", "--format", "md")
    assert re.findall(r"\| (\w+) .*\*\*", printed) == ["best", "near", "close"]


def test_only_labels_and_the_caption_hold_mathematics_and_only_when_asked(tmp_path, capsys):
    runs = write_runs(tmp_path / "runs.csv", {"wide": "$y_1$"})
    choices = [r"labels.caps=Ours $\beta = 10^{-2}$ & $γ$", r"caption=At \$5, $x_1$", "rows=config"]
    choices += ["baseline=caps", "labels.test_error=$E$ (%)"]
    plain, asked = (
        command(capsys, "table", runs, "--format", "latex", *choices, f"math={math}")
        for math in ("false", "true")
    )
    assert r"Ours \$\textbackslash{}beta" in plain and r"\$y\_1\$" in plain
    assert asked.count(r"Ours $\beta = 10^{-2}$ \& $\gamma $") >= 3  # once more in each part
    assert r"\caption{At \$5, $x_1$. " in asked and r"$E$ (\%)" in asked and r"\$y\_1\$" in asked


def test_the_interval_can_stand_after_the_sign(table):
    printed = table("spread=interval", "confidence=0.9", "digits=3")
    assert "4.200 ± 0.337" in printed and "half the 90% t interval" in printed


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        (["where.model.name=cnn"], [9.1, 6.3]),
        (["where.config=caps,cnn", "where.data.train_size=2e2"], [2.1, 6.3]),
        (["where.params.max=6e5", "where.params.min=200000"], [4.3, 1.05]),
        (["where.test_accuracy.min=97", "sort=test_error"], [1.05, 2.1]),
        (["sort=-data.train_size,-test_error"], [6.3, 2.1, 1.05, 9.1, 4.3, 4.2]),
        (["table.sort=-test_accuracy"], [1.05, 2.1, 4.2, 4.3, 6.3, 9.1]),
    ],
)
def test_filters_and_sorting(table, choices, expected):
    assert [row["test_error_mean"] for row in rows(table, *choices)] == pytest.approx(expected)
    assert ("The filter leaves out" in table(*choices)) == (len(expected) < 6)


def test_studies_can_be_columns(table, tmp_path):
    (tmp_path / "b").mkdir()
    write_runs(tmp_path / "b" / "runs.csv")
    choices = ["columns=study", "where.data.train_size=100", "rows=config", "metrics=test_error"]
    printed = table(tmp_path / "b", "--format", "md", *choices, "labels.b=Second")
    assert cells(printed)[0] == ["config", f"{tmp_path.name}: test_error", "Second: test_error"]
    assert len(cells(printed)) == 4 and "over 3 seeds" in printed
    assert rows(table, tmp_path / "b", "baseline=b/cnn")[0]["test_error_diff"] == pytest.approx(
        -4.9
    )


def test_published_rows_keep_their_digits_and_source_and_stay_out_of_the_statistics(
    table, tmp_path
):
    (layout := tmp_path / "paper.yaml").write_text(PUBLISHED, "utf-8")
    printed = table("--format", "md", "--layout", layout, "rows=config")
    assert cells(printed)[-1] == [r"caps \[a\]", "0.14M", "-", "0.10 ± 0.010", "-", "0.50"]
    assert cells(printed)[1][3] == "**4.20 ± 0.20**"
    assert "Quoted from Someone et al. 2020; not measured here." in printed
    assert "99.90 ± 0.010" in table("--layout", layout, "accuracy=true")
    saved = list(csv.DictReader(io.StringIO(table("--format", "csv", "--layout", layout))))
    assert [row["source"] for row in saved] == ["", "", "", "Someone et al. 2020"]
    assert "Quoted" not in table("--layout", layout, "published=none")


def test_a_published_row_that_fits_no_column_is_left_out_with_a_note(table):
    quoted = "published=[{source: s, config: ViT, params: 86M, test_error: 1}]"
    assert cells(table("--format", "md", quoted, "rows=config", "metrics=params"))[-1][-1] == "86M"
    assert " 68K\n" in table(quoted.replace("86M", "0.068M"), "rows=config", "metrics=params")
    printed = table(quoted, "columns=data.train_size")
    assert "give no data.train_size are left out: ViT." in printed and "=none" not in printed


def test_labels_serve_a_whole_variant_and_a_typo_is_told(table):
    printed = table("--format", "md", "labels.cnn=Plain CNN", "baseline=Plain CNN")
    assert cells(printed)[-1][0] == "Plain CNN data.train_size=200"
    assert "difference from Plain CNN" in printed
    assert "Did you mean cnn?" in table("labels.cnnn=X", stream="err")
    known = ("cnn", "100", "model.name", "uncertain", "n", "test_accuracy")
    assert not table(*(f"labels.{key}=X" for key in known), stream="err")
    assert "test_error" in table("metrics=test_accuracy", "accuracy=false")


def test_latex_can_be_referred_to_and_put_in_ones_own_float(table, tmp_path):
    assert rf"\label{{tab:{tmp_path.name}}}" in table("--format", "latex")
    wide = table("--format", "latex", "label=tab:my_main", "environment=table*")
    assert r"\label{tab:my_main}" in wide and r"\end{table*}" in wide
    bare = table("--format", "latex", "environment=tabular")
    assert "{table}" not in bare and r"\caption" not in bare and "% For your caption: " in bare
    assert "1 of 3 seeds failed" in bare


@pytest.mark.parametrize("key", ["data.path", "data.root", "data.tests.scans.path"])
@pytest.mark.parametrize(("fingerprint", "counts"), [("same", [2]), ("", [1, 1])])
def test_seeds_stay_together_when_their_images_have_only_moved(
    tmp_path, capsys, key, fingerprint, counts
):
    lines = [f"a,{seed},final,done,cnn,place{seed},5,1,2,{fingerprint}\n" for seed in (0, 1)]
    (runs := tmp_path / "runs.csv").write_text(
        HEADER.replace("data.train_size", key) + "".join(lines)
    )
    found = json.loads(command(capsys, "table", runs, "--format", "json"))
    assert [row["n"] for row in found] == counts


def test_runs_that_differ_in_a_setting_are_not_averaged(tmp_path, capsys):
    lines = [f"a,0,final,done,cnn,{size},5,1,{size},\n" for size in (10, 20)]
    (runs := tmp_path / "runs.csv").write_text(HEADER + "".join(lines))
    found = json.loads(command(capsys, "table", runs, "--format", "json"))
    assert [(row["n"], row["test_error_mean"]) for row in found] == [(1, 10), (1, 20)]
    assert "single seeds cannot be tested" in command(capsys, "table", runs)


@pytest.mark.parametrize(
    ("choices", "said"),
    [
        (["metrics=tset_error"], "Did you mean test_error?"),
        (["metrics=model.name"], "try rows=model.name"),
        (["rows=params"], "try metrics=params"),
        (["columns=train.lr"], "these runs have no train.lr"),
        (["columns=data.train_size", "rows=model.name"], "Try rows=model.name,config"),
        (["baseline=resnet"], "the baseline resnet is not a row"),
        (["baseline=100"], "could be any of"),
        (["where.model.name=cnnn"], "Did you mean cnn?"),
        (["where.params.max=1M"], "should be a number"),
        (["where=cnn"], "such as where.model.name=cnn"),
        (["confidence=95"], "should be less than 1"),
        (["published=[{config: a, test_error: 1}]"], "a row without source"),
        (["published=[{source: s, config: a, test_error: about 1}]"], "write 1.4"),
        (["published=[{source: Hinton, 2018, config: a, test_error: 1}]"], "has a comma"),
        (["published=[{source: s, config: a, test_error: 1, 2}]"], "has a comma"),
        (["published=[{source: s, config: a, test_accuracy: 0.875}]"], "write 87.5, or 0.875%"),
        (["published=[{source: s, cite: 'a}', config: a, test_error: 1}]"], "a LaTeX key has only"),
        (["label=a}\\input{x"], "a LaTeX key has only"),
        (["math=true", "labels.cnn=5$"], "labels.cnn has a lone $"),
        (["caption=$x}{$", "math=true"], "pair its braces"),
        (["math=true", "caption=$5%$"], "caption has $5%$"),
        (["label.cnn=CNN"], "did you mean labels.cnn?"),
        (["format=latex"], "--format latex"),
        (["formats=latex"], "--format latex"),
        (["latex"], "--format latex"),
        (["labels.cnn=Plain", "CNN"], "put quotes around both"),
        (["--metrics=params"], "write metrics=params"),
        (["metrics=accuracy"], "Did you mean test_accuracy?"),
        (["--layout", "quickstart"], "has no table section"),
        (["http://127.0.0.1:1"], "mlflow:NAME"),
        (["mlflow:a", "--tracking-uri", "nowhere"], "there is no MLflow store"),
    ],
)
def test_a_bad_choice_is_named(table, choices, said):
    assert said in table(*choices, status=2, stream="err")


@pytest.mark.parametrize(
    ("metric", "means", "spreads", "places"),
    [
        ("test_error", [0.66, 12], [0.05], 2),
        ("test_error", [0.282], [0.002], 3),
        ("test_auroc", [1.0], [], 3),
        ("seconds", [132, 14], [16], 0),
        ("elbo", [1544.2], [0.3], 1),
    ],
)
def test_digits(metric, means, spreads, places):
    assert digits.decimals(metric_of(metric), means, spreads) == places


def test_sizes_and_signs():
    sizes = {9980: "9,980", 10_000: "10.0K", 45_556: "45.6K", 99_960: "0.10M", 143_000: "0.14M"}
    sizes |= {999_000: "1.0M", 24_600_000: "24.6M"}
    assert {params: digits.size(params) for params in sizes} == sizes
    assert digits.fixed(-0.001, 2) == "0.00"


@pytest.mark.slow
@given(st.text())
def test_any_text_is_escaped_with_balanced_braces(text):
    escaped = re.sub(r"\\[&%$#_{}^~]", "", latex.escape(text))
    assert escaped.isprintable() and not set(escaped) & set("&%#_~")
    assert escaped.count("{") == escaped.count("}") and escaped.count("$") % 2 == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles_with_awkward_names(tmp_path, capsys, packages):
    names = {"caps": r"[x] 50% & $a^2$ #1 \input{x}", "wide": "*β≤1 Łoś--é ą 模型 🙂 <|> ~"}
    runs = write_runs(tmp_path / "runs.csv", names)
    (layout := tmp_path / "paper.yaml").write_text(PUBLISHED.replace("Someone", "A & B}"), "utf-8")
    tables = [
        command(capsys, "table", runs, "--format", "latex", *choices)
        for choices in (
            [
                "baseline=cnn",
                "metrics=test_error",
                "rows=config",
                r"caption=100% {, 模ą \end{table}",
            ],
            ["--layout", layout, "labels.params=#", r"labels.100=a_b $\alpha_β^é$", "math=true"],
            [],
            ["environment=tabular", "rows=config", "metrics=test_error", "caption=a\nb \\x"],
        )
    ]
    tables[-1] = "\n".join([r"\begin{table}\centering", tables[-1], r"\end{table}"])
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "page.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "page"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, errors="replace", timeout=100)
    assert done.returncode == 0, done.stdout
    log = (tmp_path / "page.log").read_text("latin-1")
    assert "Missing character" not in log and "data.train" not in tables[2].split(r"\bottomrule")[0]
    assert r"2020~\cite{someone_2020}; not" in tables[1] and "Citation `someone_2020'" in log
    assert ("Overfull" in log) == (packages == "booktabs")  # by the printed code points
