"""One run: a function of config, seed and data. Imports torch, but not Ray or MLflow."""
