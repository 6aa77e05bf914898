"""Models, index lists, grids and compiled computations: immutable values that hold no weights."""
