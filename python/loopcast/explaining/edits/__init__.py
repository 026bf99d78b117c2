"""Single edits of a schedule, as lines of Python. Many are illegal; TVM sorts those out."""
