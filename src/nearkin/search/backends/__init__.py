"""Search backends: each stores the rows of an `Index` in one representation."""
