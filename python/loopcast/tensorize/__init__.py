"""TVM's end of tensorized programs: the intrinsics' bodies, and the traces that C writes."""
