"""Bundles: what would be measured, as a folder that runs elsewhere, later. See docs/measuring.md.

folder.py keeps a bundle's files, batches.py writes kernels into it, and results.py reads what its
runner (src/bundle) has made of them.
"""
