"""`torch.compile(model, backend="loopcast")`. docs/torch.md describes it.

Reading guide: backend.py is what Dynamo calls, and picks a library for each call. signature.py
sorts a graph's arguments, and weights.py tells whether those in a library still hold. eager.py
runs the reference, conversion.py writes the ONNX file, and compiled.py tunes, checks and calls it.
corrections.py, layers.py and views.py rewrite what the exporter or a library cannot take as it is.
"""
