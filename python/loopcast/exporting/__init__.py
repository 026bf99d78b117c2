"""`loopcast export`: a tuning folder as a C library. docs/exporting.md describes it."""
