"""Dopamine's replay of whole items, in parts that a user can replace."""
