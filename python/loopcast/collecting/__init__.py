"""`loopcast collect`: sweeps of measurements, for training."""
