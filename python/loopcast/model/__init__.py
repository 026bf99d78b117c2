"""The cost model in C: its weights, its corpus of measurements, and its MetaSchedule hooks."""
