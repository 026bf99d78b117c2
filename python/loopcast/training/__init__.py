"""`loopcast train`: from measurements to weights."""
