"""Trainings as processes: the run folder, leases, workers and launchers."""
