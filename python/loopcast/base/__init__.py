"""What every layer uses: errors, files, settings, progress, the C library, and how a run ends."""
