"""From a study file and overrides to checked configs. Imports neither torch nor Ray."""
