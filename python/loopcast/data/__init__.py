"""Measurements: collecting them, and keeping them in Parquet."""
