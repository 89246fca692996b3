"""MLflow: a mirror of the run records. No other folder imports it."""
