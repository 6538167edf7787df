"""Accelerator tasks, and the response matrices of users' own beamlines."""

from steersman.beam.matrices import read_matrix, write_matrix
from steersman.beam.optics import Response

__all__ = ["Response", "read_matrix", "write_matrix"]
