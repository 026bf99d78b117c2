"""Tuning a whole model: its tasks under one budget, and the check of the result."""
