"""Optuna: proposing and pruning trials. No other folder imports it."""
