"""What loopcast stores: measurements, summaries, and TVM's modules."""
