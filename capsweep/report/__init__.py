"""Tables and progress, made from run records alone."""
