"""The examples in the docs, and that the docs name every setting."""

import re

from helpers import ROOT

from capsweep.models import build
from capsweep.study.configs import model_keys
from capsweep.study.loading import load_study
from capsweep.study.variants import COMMON_KEYS


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_the_example_studies_and_overrides_load(study_file):
    assert load_study(study_file(*blocks("README.md", "yaml"))).variants[0].search
    path = study_file(*blocks("docs/studies.md", "yaml"))
    assert [variant.trials for variant in load_study(path).variants] == [8] * 4
    overrides = re.findall(r"^\| `(\S+=\S+)` \|", text("docs/studies.md"), re.MULTILINE)
    assert len(overrides) > 5
    for override in overrides:
        assert load_study(path, [override]).to_tree() != load_study(path).to_tree()


def test_the_python_examples_run(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(*blocks("docs/model.md", "python"))
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    exec(blocks("docs/commands.md", "python")[1], names)
    own = build("my_models:build", channels=2, size=32, classes=5, hidden=3)
    assert own(names["images"]).shape == names["logits"].shape == (16, 5)


def test_every_setting_is_documented():
    pages = {"data": "data", "model": "model", "search": "search"}
    for key in (*COMMON_KEYS, *model_keys("uncertain")):
        section, _, name = key.partition(".")
        page = text(f"docs/{pages.get(section, 'studies')}.md")
        assert f"| `{name if section in pages else key}` |" in page
