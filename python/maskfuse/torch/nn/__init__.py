"""Drop-ins for the attention of `torch.nn`."""
