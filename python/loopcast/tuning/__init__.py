"""Tuning one kernel: proposing, measuring, verifying and saving."""
