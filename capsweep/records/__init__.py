"""Run records on disk, which are the truth, and their MLflow mirror."""
