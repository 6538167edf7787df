"""Dopamine's classes, with its constructor arguments, as fronts to ours."""
