"""`loopcast.load`: a tuning folder as a function on NumPy arrays."""
