"""MetaSchedule's JSON databases, line by line: stock TVM reads one whole or not at all."""
