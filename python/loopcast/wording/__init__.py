"""The commands' results as text."""
