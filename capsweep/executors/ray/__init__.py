"""Ray: Tune, Train and clusters. No other folder imports it."""
