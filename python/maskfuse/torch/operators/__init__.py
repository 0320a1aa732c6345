"""The calls and masks as `torch.ops.maskfuse.*`, and their derivatives."""
