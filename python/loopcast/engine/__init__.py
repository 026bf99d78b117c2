"""The one loop that tunes, verifies and links the tasks of a kernel or a model."""
