"""Index structures over dense rows. `registry.py` lists them."""
