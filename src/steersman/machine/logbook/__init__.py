"""The page and the picture that a run on a machine leaves for the logbook."""
