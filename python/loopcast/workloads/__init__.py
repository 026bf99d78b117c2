"""Built-in operators, and workloads from TVMScript files."""
