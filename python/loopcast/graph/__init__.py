"""Whole models in Relax: reading them, preparing them, and putting tuned kernels back in."""
