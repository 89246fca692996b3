"""What a study should run, worked out from facts. It reads no disk, and needs no torch or Ray.

    study file ─► RowSpec ─┐
                           ├─► plan() ─► work ─► an executor ─► more facts
    Facts ─────────────────┘       └───► the runs of each row ─► tables, report, MLflow

Start with `plan.py`. `runs.py` and `decisions.py` have the facts, and `admission.py` says which
earlier trials still count after a study has changed.
"""
