"""The cache for decoding."""
