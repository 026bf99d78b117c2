"""The cost model: its MetaSchedule hooks, its training and its view of programs."""
