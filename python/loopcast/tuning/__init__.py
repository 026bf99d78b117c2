"""`loopcast tune`: what a lone kernel and a model each do before and after the engine."""
