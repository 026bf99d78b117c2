"""`explain` and `compare`: the causes of a time, and the edits that would shorten it."""
