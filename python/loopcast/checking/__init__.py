"""Holds a compiled model against a reference that shares no code with it."""
