"""Validation, buffers, threads and stored-field declarations, which all higher layers share."""
