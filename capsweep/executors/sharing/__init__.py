"""Studies that run at once share the CPUs and GPUs. Each works out its own share."""
