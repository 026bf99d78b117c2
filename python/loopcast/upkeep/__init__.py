"""`loopcast db` and `loopcast doctor`."""
