"""The examples in the docs, and that the docs name every setting."""

import re

from helpers import CAPSULES, ROOT

import capsweep
from capsweep.models import build
from capsweep.models.catalog import MODELS
from capsweep.study.configs import model_keys
from capsweep.study.loading import load_study
from capsweep.study.variants import COMMON_KEYS


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_the_example_studies_and_overrides_load(study_file):
    assert load_study(study_file(*blocks("README.md", "yaml"))).variants[0].search
    for page in ("data", "own-data", "uncertainty"):
        assert load_study(study_file(*blocks(f"docs/{page}.md", "yaml"))).variants
    path = study_file(*blocks("docs/studies.md", "yaml"))
    assert [variant.trials for variant in load_study(path).variants] == [8] * 4
    overrides = re.findall(r"^\| `(\S+=\S+)` \|", text("docs/studies.md"), re.MULTILINE)
    assert len(overrides) > 5
    for override in overrides:
        assert load_study(path, [override]).to_tree() != load_study(path).to_tree()


def test_the_python_examples_run(tmp_path, monkeypatch, study_file, out):
    for name, code in zip(
        ["my_routing", "my_models"], blocks("docs/extending.md", "python"), strict=True
    ):
        (tmp_path / f"{name}.py").write_text(code)
        assert code.count("\n") < 40
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    exec(blocks("docs/commands.md", "python")[1], names)
    own = build("my_models:build", channels=2, size=32, classes=5, hidden=3)
    assert own(names["images"]).shape == names["logits"].shape == (16, 5)

    path = study_file(
        CAPSULES + "seeds: 1\nsearch: {finalists: 1, space: {model.sharpness: [1, 2]}}"
    )
    runs = capsweep.run(path, out, overrides=["model.name=my_routing:Agreement"], debug=True).runs
    assert set(runs.status) == {"done"} and runs.val_loss[0] != runs.val_loss[1]


def test_every_setting_is_documented():
    pages = {"data": ["data"], "model": ["model", "rivals", "generative"], "search": ["search"]}
    for key in (*COMMON_KEYS, *(key for name in MODELS for key in model_keys(name))):
        section, _, name = key.partition(".")
        page = "".join(text(f"docs/{one}.md") for one in pages.get(section, ["studies"]))
        assert f"| `{name if section in pages else key}` |" in page
