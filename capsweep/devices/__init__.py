"""Which devices torch can use, and which fast paths work on them. Needs no Ray or MLflow."""
