"""Fits the programs of src/algorithms to kernels. algorithm.h there explains plans and ports."""
