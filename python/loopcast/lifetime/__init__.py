"""How a run ends, by a signal or a crash too, with nothing left behind."""
