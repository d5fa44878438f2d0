"""Model files: one validated safetensors file, which holds no pickle and no code."""

from nearkin.storage.model_file import FileInfo, load, load_with_info, save

__all__ = ["FileInfo", "load", "load_with_info", "save"]
