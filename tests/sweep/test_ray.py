"""Whole studies on real Ray, through the installed command."""

import io
import re
import subprocess
import sys

import pandas as pd
import pytest
import torch
from helpers import (
    CAPSULES,
    LINEAR,
    ROOT,
    assert_mlflow_matches,
    cli,
    command,
    environment,
    mlflow_runs,
    numbers,
    records,
)

import capsweep
from capsweep.executors.machine import local_cpus
from capsweep.planning.runs import StoredRun
from capsweep.records.folder import StudyFolder

pytestmark = pytest.mark.slow
two_cores = pytest.mark.skipif(local_cpus() < 2, reason="needs two cores")
SEARCH = """\
search:
  trials: 4
  finalists: 2
  space:
    model.concentration: {low: 0.5, high: 50, log: true}
    train.beta: {low: 0.01, high: 10, log: true}
    model.widths.2: {values: [2, 3]}
"""


def test_runs_table_and_mlflow_agree(study_file, tmp_path, capsys):
    out = tmp_path / "résults 100%20?#"
    script = [sys.executable, ROOT / "capsweep" / "run.py"]
    done = subprocess.run(
        [*script, study_file(CAPSULES + SEARCH), "--out", out], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Leading trials of study")
    assert "\x1b" not in done.stderr and "ray" not in done.stderr.replace(str(tmp_path), "").lower()

    folder = out / "study"
    runs, table = pd.read_csv(folder / "runs.csv"), pd.read_csv(folder / "table.csv")
    final = runs[runs.stage == "final"]
    client, parents, children = mlflow_runs(out, "study")
    assert set(parents) == set(runs.config) and len(children) == len(runs)
    for metric in ("val_error", "test_error"):
        for kind, value in (("mean", final[metric].mean()), ("std", final[metric].std(ddof=1))):
            assert table[f"{metric}_{kind}"][0] == pytest.approx(value)
            assert parents["study"].data.metrics[f"{metric}_{kind}"] == pytest.approx(value)
    assert f"{final.test_error.mean():.2f} ± {final.test_error.std():.2f}" in done.stdout
    assert table.search_spent[0] <= table.search_budget[0] == 4
    for source, unknown in [(folder, []), (folder / "runs.csv", ["search_spent", "search_budget"])]:
        printed = pd.read_csv(io.StringIO(command(capsys, "table", source, "--format", "csv")))
        pd.testing.assert_frame_equal(printed.drop(columns=unknown), table.drop(columns=unknown))

    for row in runs.to_dict("records"):
        logged = client.get_run(row["mlflow_run_id"]).data
        assert logged.tags["mlflow.parentRunId"] == parents[row["config"]].info.run_id
        assert (logged.params["seed"], logged.tags["data"]) == (str(row["seed"]), row["data"])
        beta = logged.params["train.beta"]
        assert float(beta) == pytest.approx(row["train.beta"])
        assert logged.metrics["val_error"] == pytest.approx(row["val_error"])
        assert logged.metrics.keys() >= {"loss", "lr", "kl_layer1", "kl_layer2", "kl_layer3"}
        assert logged.tags.keys() >= {"code.digest", "version.torch", "device", "threads"}
        artifacts = {artifact.path for artifact in client.list_artifacts(row["mlflow_run_id"])}
        is_final = row["stage"] == "final"
        assert artifacts == ({"study.yaml", "model"} if is_final else {"study.yaml"})
        assert ("test_error" in logged.metrics) == is_final
    assert_mlflow_matches(out, "study")
    assert capsweep.load_model(folder)(torch.rand(2, 1, 8, 8)).shape == (2, 10)

    copy = command(capsys, "run", folder / "study.yaml", "name=copy", "--out", out)
    assert copy.replace("copy", "study").split() == done.stdout.split()
    assert all(record.copy_of for record in records(out / "copy"))

    inline = capsweep.run(folder / "best.yaml", out, fresh=True, debug=True)
    assert list(inline.runs.test_error) == pytest.approx(list(final.test_error), abs=1e-9)
    assert list(inline.runs.val_loss) == pytest.approx(list(final.val_loss), abs=1e-12)


@two_cores
@pytest.mark.isolated("strace")
def test_a_local_study_keeps_to_loopback_and_reuses_its_workers(study_file, tmp_path):
    """On a host that, like most, has a name and an address on a network."""
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 laptop\n")
    network = (
        "ip link add lan type bridge && ip addr add 10.77.0.1/24 dev lan && ip link set lan up"
    )
    subprocess.run(f"{network} && hostname laptop", shell=True, check=True)
    subprocess.run(["mount", "--bind", tmp_path / "hosts", "/etc/hosts"], check=True)

    trace, notes = tmp_path / "trace", tmp_path / "notes"
    path = study_file(
        f"{LINEAR}resources.parallel_runs: 2\nvariants:\n"
        "  pair: {resources.workers: 2, seeds: 1}\n"
        f"  searched: {{model.notes: {notes}, search.trials: 4, "
        "search.space.train.lr: [0.001, 0.01, 0.03, 0.1]}"
    )
    bare = {k: v for k, v in environment().items() if not k.startswith(("MLFLOW_", "PYTEST", "CI"))}
    calls = "trace=connect,sendto,sendmsg,sendmmsg,bind"
    strace = ["strace", "-f", "--seccomp-bpf", "-s0", "-e", calls, "-o", trace]
    cli("run", path, "--out", tmp_path / "out", prefix=strace, env=bare)
    addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', trace.read_text())
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    builders = [line.split()[1] for line in notes.read_text().splitlines()]
    assert len(builders) >= len(records(tmp_path / "out" / "study")) - 1 > 6
    assert len(set(builders)) <= 2


@two_cores
def test_two_workers_train_through_ray_train_and_survive_a_death(study_file, out, tmp_path):
    notes = tmp_path / "notes"
    path = study_file(
        CAPSULES + "seeds: 2\nvariants:\n"
        "  capsules: {}\n"
        "  searched: {search: {finalists: 1, space: {train.lr: [0.01, 1e6]}}}\n"
        f"  dies: {{model: {{name: 'own_models:linear', fault: die_once, notes: {notes}}}}}\n"
    )
    said = cli("run", path, "resources.workers=2", "--out", out).stderr
    assert "dies lost its worker and will go on" in said
    assert len({line.split()[1] for line in notes.read_text().splitlines()}) == 4

    capsweep.run(path, out, overrides=["name=alone"], fresh=True, debug=True)
    together, alone = numbers(out / "study"), numbers(out / "alone")
    assert together.keys() == alone.keys()
    for key, (status, history, _) in alone.items():
        assert together[key][0] == status
        for ours, theirs in zip(together[key][1], history, strict=True):
            assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.01)
    assert {record.environment["workers"] for record in records(out / "study")} == {"2"}
    assert_mlflow_matches(out, "study")


def test_the_searchs_rules_hold_under_ray_as_in_one_process(study_file, out, tmp_path):
    path = study_file(
        f"{LINEAR}seeds: 1\nresources.parallel_runs: 1\nvariants:\n"
        "  ranges: {search: {sampler: tpe, trials: 7, finalists: 2, finalist_seeds: 2, space:\n"
        "    {train.lr: {low: 1e-5, high: 0.1, log: true}}}}\n"
        "  paired: {search: {seeds: 2, finalists: 1, sampler: grid, space:\n"
        "    {train.lr: [1e-6, 1e-5, 1e-4, 0.03]}}}\n"
        "  faulty: {search: {trials: 50, finalists: 1, space: {model.fault: [nan, raise, fine]}}}\n"
        "  resumed: {search: {budget: 5, space: {train.lr: {low: 1e-5, high: 0.1, log: true}}}}\n"
    )
    cli("run", path, "--out", out)
    runs = pd.read_csv(out / "study" / "runs.csv", keep_default_na=False, na_values=[""])
    search, final = runs[runs.stage == "search"], runs[runs.stage == "final"].set_index("config")
    ranges, paired, faulty, resumed = (
        search[search.config.str.startswith(row)] for row in final.index
    )
    assert search.test_error.isna().all() and final.test_error.notna().all()

    errors = ranges.groupby("train.lr").val_error.agg(["mean", "size"]).query("size == 3")
    assert len(errors) == 2 and final["train.lr"]["ranges"] == errors["mean"].idxmin()
    assert "pruned" in set(ranges.status) & set(paired.status) & set(resumed.status)
    assert 16 < resumed.epochs.sum() <= 20
    assert (paired.groupby("config")[["epochs", "status"]].nunique() == 1).all().all()
    assert sorted(faulty.status) == ["done", "failed", "failed"]
    assert final["model.fault"]["faulty"] == "fine"

    stored = StudyFolder(out / "study").read()[1]
    read = [fact.read for fact in stored if isinstance(fact, StoredRun)]
    assert read and all("own_models:linear own_models.py" in files for files in read)

    inline = capsweep.run(path, tmp_path / "inline", debug=True).runs
    columns = ["config", "seed", "status", "epochs", "val_error"]
    assert runs[columns].round(6).to_csv() == inline[columns].round(6).to_csv()
