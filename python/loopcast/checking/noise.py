"""How much noise stands for the rounding of one operator, relative to each of its results."""

# A few units of the last place, as an approximation of exp or a fused multiply-add differs by.
ELEMENTWISE = {"float64": 2.0**-50, "float32": 2.0**-21, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# A sum of thousands of terms in another order. Those of narrow types are taken in float32.
SUMMING = ELEMENTWISE | {"float64": 2.0**-46, "float32": 2.0**-17}
# Whole numbers up to this are taken to be exact, as masks and counts are, and get no noise.
LARGEST_EXACT = 256.0
