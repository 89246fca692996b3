"""The examples and links in the docs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, command
from pictures import png, write

import capsweep
from capsweep.models import build
from capsweep.report.figures import style
from capsweep.study.loading import load_study

SMALLER = ["data.size=17", "model.widths.0=4", "train.batch_size=400"]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_the_example_studies_and_overrides_load(study_file):
    for page in ("README.md", "docs/data.md", "docs/generative.md"):
        assert load_study(study_file(blocks(page, "yaml")[0])).variants
    path, conditional = map(study_file, blocks("docs/studies.md", "yaml"))
    assert not load_study(conditional).in_vain
    assert [variant.search.budget for variant in load_study(path).variants] == [8] * 4
    overrides = re.findall(r"^\| `(\S+=\S+)` \|", text("docs/studies.md"), re.MULTILINE)
    assert len(overrides) > 5
    for override in overrides:
        assert load_study(path, [override]).to_tree() != load_study(path).to_tree()


def commands(page):
    """The page's capsweep commands, as lists of arguments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("capsweep ")]


def follow(page, capsys, smaller):
    """Saves the page's study files here and runs its commands. Returns what each printed."""
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            Path(named[1]).write_text(re.sub("(trials|budget): 8", r"\1: 1", block), "utf-8")
    quick = ["--debug", "resources.gpus_per_worker=0", "train.epochs=1", *smaller]
    return [command(capsys, *one, *quick * (one[0] == "run")) for one in commands(page)]


@pytest.mark.slow
def test_the_readme_can_be_followed(tmp_path, out, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed = follow("README.md", capsys, [*SMALLER, "seeds=1"])
    assert r"\label{tab:my-study}" in printed[-1] and (out / "my-study" / "best.yaml").exists()


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path, out, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(style.Plot, "files", lambda _: {"png": b"", "pdf": b""})
    files = {}
    lines = ["file_name,patient"]
    for number in range(72):
        patient = number // 2
        label, level = ("malignant", 50) if patient % 3 == 0 else ("benign", 200)
        files[f"{label}/{number}.png"] = png(number, level)
        lines.append(f"{label}/{number}.png,P{patient:03}")
    files["metadata.csv"] = "\n".join(lines)
    shutil.make_archive("moles", "zip", write(tmp_path / "pictures", files))
    Path("new.jpg").write_bytes(png(100, 50))
    page = text("docs/tutorial.md").replace("test_folds: 5", "test_folds: 2")
    page = page.replace("seeds: 3", "seeds: 1").replace("seeds=4", "seeds=2")
    Path("page.md").write_text(page.replace("run moles.zip", "run moles.zip seeds=1"), "utf-8")
    printed = follow(tmp_path / "page.md", capsys, ["data.size=10x12"])
    assert len(printed) == 8 and printed[-1].startswith("input,label")
    assert "patient" in printed[0] and "CNN" in printed[1] and "malignant" in printed[3]
    assert "Using ResNet" in command(capsys, *commands("docs/tutorial.md")[-1], stream="err")
    assert any((out / "paper" / "figures").glob("*roc*.pdf"))
    table = (out / "paper" / "table.tex").read_text()
    assert re.search(r"\nCapsules .*\nResNet .*baseline", table) and r"\label{tab:paper}" in table
    assert r"\ref{tab:paper}" in blocks("docs/tutorial.md", "latex")[0]


@pytest.mark.slow
def test_the_page_on_tables_can_be_followed(tmp_path, out, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (out / "published").symlink_to(ROOT / "results" / "published")
    smaller = [
        "data.size=17",
        "model.widths=4,2,2,2",
        "model.hidden=4",
        "model.filters=2,",
        "seeds=2",
    ]
    printed = follow("docs/tables.md", capsys, smaller)
    assert printed[:1] == blocks("docs/tables.md", "text")
    assert "data.train_size=300" in printed[1] and "Capsules (ours)" in printed[2]
    assert r"\label{tab:few}" in printed[2]
    Path("quoted.yaml").write_text(blocks("docs/tables.md", "yaml")[1], encoding="utf-8")
    assert "1.9 ± 0.15" in command(capsys, "table", "results/few", "--layout", "quoted.yaml")


def test_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("results/published/*.md"), *ROOT.glob("docs/*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {path}"
            titles = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_page_that_the_code_names_exists():
    for folder in ("capsweep", "cluster", "scripts", "search_spaces"):
        for path in (ROOT / folder).rglob("*.*"):
            if path.suffix in (".py", ".yaml", ".txt"):
                for page in re.findall(r"docs/[\w-]+\.md", text(path)):
                    assert (ROOT / page).exists(), f"{path} names {page}"


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch, study_file, out):
    for name, code in zip(
        ["my_routing", "my_models", "my_ideas"], blocks("docs/extending.md", "python"), strict=True
    ):
        (tmp_path / f"{name}.py").write_text(code)
        assert code.count("\n") < 40
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    exec(blocks("docs/commands.md", "python")[1], names)
    exec(blocks("docs/commands.md", "python")[2], names)
    assert names["search"].best["lr"] == pytest.approx(0.01, abs=0.005)
    own = build("my_models:build", channels=2, size=32, classes=5, hidden=3)
    assert own(names["images"]).shape == names["logits"].shape == (16, 5)

    path = study_file(blocks("docs/extending.md", "yaml")[0])
    smaller = ["seeds=1", "data.size=17", "data.train_size=100", "model.widths=4,2,2,2"]
    smaller += ["train.epochs=1", "resources.gpus_per_worker=0"]
    runs = capsweep.run(path, out, overrides=smaller, debug=True).runs
    assert set(runs.status) == {"done"} and runs.val_loss[0] != runs.val_loss[1]
