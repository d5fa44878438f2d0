"""Estimators. Each finds its neighbors only through `Index`."""
