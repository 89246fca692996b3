"""The seed-averaged table: a row for each variant, from its final runs."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from capsweep.data.catalog import UNOFFICIAL
from capsweep.report.runs import PART_MEASURES, is_setting, typed


def make_table(runs: pd.DataFrame, variants: Mapping[str, int] | None = None) -> pd.DataFrame:
    """`variants` gives the number of seeds that each should have, where the study is at hand.

    Runs on different data are never averaged together. A variant without final runs keeps its row.
    """
    settings = [column for column in runs if is_setting(column)]
    metrics = [c for c in runs if c.endswith("_error") and not is_setting(c)]
    metrics += [
        c for c in ("seconds", "test_loss", "test_ece", "test_auroc", "elbo", "kl") if c in runs
    ]
    metrics += [c for c in runs if c.endswith(("_elbo", *PART_MEASURES))]
    finals, search = runs[runs.stage == "final"], runs[runs.stage == "search"]
    owners = [label.rpartition("/")[0] or label for label in search.config]
    searches = dict(list(search.groupby(pd.Series(owners, search.index, dtype=object))))
    groups = dict(list(finals.groupby("config")))
    rows = []
    for name in dict.fromkeys([*(variants or ()), *owners, *finals.config]):
        if name not in groups:
            rows.append(
                {"config": name, "n": 0, "failed": 0, "note": _why_empty(searches.get(name))}
            )
            continue
        by_data = [groups[name]]
        if "data" in finals:
            by_data = [group for _, group in groups[name].groupby("data", sort=False, dropna=False)]
        for group in by_data:
            notes = list(_notes(group, metrics, (variants or {}).get(name, 0), searches.get(name)))
            if len(by_data) > 1:
                notes.append(f"on data {group['data'].iloc[0]}")
            rows.append(_row(group, settings, metrics) | {"note": "; ".join(notes) or None})
    figures = [f"{metric}_{kind}" for metric in metrics for kind in ("mean", "std")]
    columns = ["config", *settings, "n", "params", *figures, "failed", "note"]
    table = typed(pd.DataFrame(rows, columns=columns, dtype=object))
    return table.astype(dict.fromkeys(figures, float))


def _row(finals: pd.DataFrame, settings: list[str], metrics: list[str]) -> dict[str, Any]:
    done = finals[finals.status == "done"]
    first = (done if len(done) else finals).head(1).to_dict("records")[0]
    row = {key: first.get(key) for key in ("config", *settings, "params")}
    row |= {"n": len(done), "failed": int((finals.status == "failed").sum())}
    for metric in metrics:
        values = done[metric].astype(float)
        row |= {f"{metric}_mean": values.mean(), f"{metric}_std": values.std(ddof=1)}
    return row


def _notes(
    finals: pd.DataFrame, metrics: list[str], seeds: int, search: pd.DataFrame | None
) -> Iterator[str]:
    done, failed = finals[finals.status == "done"], finals[finals.status == "failed"]
    seeds = max(seeds, len(finals))
    if len(failed):
        yield f"{len(failed)} of {seeds} seeds failed{_cause(failed)}"
    if missing := seeds - len(done) - len(failed):
        yield f"{missing} of {seeds} seeds unfinished"
    for metric in metrics:
        if 0 < (scored := done[metric].count()) < len(done):
            yield f"{metric} is over {scored} of {len(done)} seeds"
    if "reached_target" in done and (short := int((done.reached_target == 0).sum())):
        yield f"{short} of {len(done)} seeds never reached train.target_error"
    if "data" in finals and finals["data"].astype(str).str.startswith(UNOFFICIAL).any():
        yield "not on the set's official files"
    if search is not None and (lost := int((search.status == "failed").sum())):
        yield f"{lost} of {len(search)} search runs failed"


def _why_empty(search: pd.DataFrame | None) -> str:
    if search is None or search.status.isin(["done", "running"]).any():
        return "no final run yet"
    failed = search[search.status == "failed"]
    return f"the search found nothing: {len(failed)} of {len(search)} runs failed{_cause(failed)}"


def _cause(failed: pd.DataFrame) -> str:
    causes = list(failed["cause"].dropna()) if "cause" in failed else []
    return f" ({causes[0]})" if causes else ""
