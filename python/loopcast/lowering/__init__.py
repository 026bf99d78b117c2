"""What becomes of a scheduled function before TVM builds it."""
