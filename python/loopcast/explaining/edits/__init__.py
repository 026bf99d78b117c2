"""Single edits of a schedule, as data. Many are illegal; TVM sorts those out."""
