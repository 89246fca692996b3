"""What a study should run, worked out from facts. It reads no disk, and needs no torch or Ray.

    study file ─► RowSpec ─┐
                           ├─► plan() ─► work ─► an executor ─► more facts
    Facts ─────────────────┘       └───► the runs of each row ─► tables, report, MLflow

Start with `plan.py`. `runs.py` and `decisions.py` have the facts, and `admission.py` says which
earlier trials still count after a study has changed.

| Word | Tells apart |
|---|---|
| key | Configs, with their images and the user's code |
| address | Runs: a key, a seed, and whether the run is a final one |
| place | Uses of a run: a row, a trial and a seed |
| revision | A row's groups of final runs for one trial, as after an edit |
| round | Under `curves`, a trial's groups of seeds. A grant lets one train up to an epoch |
| version | The spaces and settings that a row's search has had |
"""
