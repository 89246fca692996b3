"""The floors of the tables and the report: what a short script would do, with nothing of capsweep.

python -P plain_views.py KIND PATH
"""

import gc
import importlib
import io
import json
import os
import sys
from pathlib import Path

_DRAWS = 1000
_MOST_BLOCKS = 2000
_TABLES = ("runs.csv", "table.csv", "table.md", "table.tex", "classes.csv")
_LIBRARIES = {
    "status": ["typer", "pydantic.main"],
    "table": ["typer", "pydantic.main", "scipy.special"],
}


def parse(study: Path) -> None:
    for folder, _, names in os.walk(study / "state"):
        for name in names:
            if name.endswith(".json"):
                json.loads(Path(folder, name).read_bytes())
    for line in (study / "state" / "decisions.jsonl").read_bytes().splitlines():
        json.loads(line)


def parse_and_write(study: Path) -> None:
    """The files that a run ends with, of which only best.yaml is made anew."""
    import yaml

    parse(study)
    rows = json.loads((study / "state" / "manifest.json").read_bytes())["variants"]
    settings = {name: row["settings"] for name, row in rows.items()}
    contents = [yaml.dump(settings, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)).encode()]
    contents += [(study / name).read_bytes() for name in _TABLES]
    for content in contents:
        with (study / "plain.txt").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def average(runs_csv: Path) -> None:
    import pandas as pd
    from scipy.special import stdtrit

    runs = pd.read_csv(runs_csv).groupby("config")[["val_error", "test_error", "seconds"]]
    table = runs.agg(["mean", "std"])
    table["t"] = stdtrit(runs.size() - 1, 0.975)
    print(table.to_string())


def draw(study: Path) -> None:
    """As many figures as the study's report has, each of two panels, in the same three forms."""
    from matplotlib.figure import Figure

    for _ in (study / "figures").glob("*.png"):
        figure = Figure((7, 3), dpi=170)
        for axes in figure.subplots(1, 2):
            axes.plot(range(30), [[epoch * line for line in range(7)] for epoch in range(30)])
        for kind in ("png", "pdf"):
            figure.savefig(io.BytesIO(), format=kind)
        figure.set_size_inches(3.6, 6)  # for a phone
        figure.savefig(io.BytesIO(), format="png")


def resample(study: Path, kind: str) -> None:
    """For each draw: the images of each class, or for AUC those at each rank of each class."""
    import numpy as np
    import pandas as pd
    from scipy.sparse import csr_array

    frames = [pd.read_parquet(file) for file in study.glob("state/predictions/*/test.parquet")]
    images = len(frames[0])
    blocks = min(images, _MOST_BLOCKS)
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _DRAWS)
    weights = np.ascontiguousarray(draws.T, float)
    for frame in frames:
        groupings = [pd.factorize(frame["predicted"])[0]]
        if kind == "auc":
            scores = frame.filter(like="probability_").to_numpy().T
            groupings = [one.argsort() // len(scores) for one in scores]
        for groups in groupings:
            csr_array((np.ones(images), (groups, np.arange(images) % blocks))) @ weights


def main(kind: str, path: Path) -> None:
    gc.disable()
    if kind in _LIBRARIES:
        for library in _LIBRARIES[kind]:
            importlib.import_module(library)
        parse(path)
    elif kind == "csv":
        average(path)
    elif kind == "report":
        parse(path)
        draw(path)
    else:
        resample(path, kind)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
