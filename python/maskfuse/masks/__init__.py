"""Masks as values: their constructors, algebra and exports."""
