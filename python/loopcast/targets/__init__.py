"""What code is made for: TVM targets, and descriptions of devices."""
