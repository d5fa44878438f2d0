"""Reading and writing table files, and parsing their text to typed values."""
