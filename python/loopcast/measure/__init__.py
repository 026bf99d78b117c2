"""Building and timing kernels in processes of their own."""
