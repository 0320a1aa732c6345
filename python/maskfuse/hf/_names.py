"""The back end's name, and the keywords by which a model's entry speaks to its attention layers.

Keywords, unlike shared state, are there again when checkpointing repeats a layer.
"""

NAME = "maskfuse"

WANTS_WEIGHTS = "maskfuse_wants_weights"
BOUNDARIES_OF = "maskfuse_boundaries_of"  # The class of configuration that cu_seq_lens are about.
ROW = "maskfuse_row"  # What a packed call packs.
