"""Stored masks name this module and function."""

from maskfuse.masks.mask import restore

__all__ = ["restore"]
