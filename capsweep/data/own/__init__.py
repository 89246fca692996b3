"""A user's own images: folders, tables, archives, arrays and torch data sets."""
