"""`loopcast export`: a tuning folder as a C library. docs/deploying.md describes it."""
