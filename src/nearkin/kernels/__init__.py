"""Compiled loops: the only layer that imports Numba or llvmlite."""
