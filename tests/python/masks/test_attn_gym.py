"""Every mask of the attn-gym package, through `from_mask_mod`, beside FlexAttention's own array."""

import numpy as np
import pytest
import torch
from attn_gym import masks as gym
from torch.nn.attention.flex_attention import create_mask

import maskfuse as mf

L = 256
ENDS = torch.tensor([0, 40, 100, 101, L])
SEEDED = torch.Generator().manual_seed(0)

# The arguments of each.
GENERATORS = {
    "batchify_mask_mod": (gym.causal_mask, 48),
    "generate_block_diffusion_mask": (L // 2, 8),
    "generate_dilated_sliding_window": (30, 4),
    "generate_doc_mask_mod": (gym.generate_prefix_lm_mask(5), ENDS),
    "generate_global_sliding_window": (9, torch.arange(L) % 50 == 0),
    "generate_jetspec_training_mask_mod": (64, 16),
    "generate_jetspec_tree_causal_mask_mod": (
        L - 5,
        gym.build_tree_ancestor_matrix([-1, 0, 0, 1, 2], "cpu"),
    ),
    "generate_morton_natten": (16, 16, 5, 5),
    "generate_natten": (16, 16, 5, 7),
    "generate_packed_causal_doc_mask_mod": (ENDS,),
    "generate_prefix_lm_mask": (30,),
    "generate_shared_prefix_mask_mod": (ENDS, torch.tensor([0, 0, 2, 0])),
    "generate_sliding_window": (17,),
    "generate_spatial_head_mask_mod": (16, 4, 60, 1, True, 8),
    "generate_sta_mask_mod_2d": ((16, 16), (12, 12), (4, 4)),
    "generate_sta_mask_mod_3d": ((4, 8, 8), (2, 6, 6), (2, 2, 2)),
    "generate_temporal_head_mask_mod": (16, 4, 60, 1),
    "generate_tiled_natten": (16, 16, 5, 5, 4, 4),
    "generate_vision_cross_attention_mask_mod": (torch.tensor([[0, 70], [70, 200]]), L // 2),
    "generate_vsa_mask_mod": (torch.randint(16, (2, 2, 16, 3), generator=SEEDED), 16),
}
QUERIES = {"generate_jetspec_tree_causal_mask_mod": 5, "generate_jetspec_training_mask_mod": L - 64}


def test_no_mask_is_left_out():
    assert {name for name in vars(gym) if name.startswith("generate_")} <= set(GENERATORS)


@pytest.mark.parametrize("name", ["causal_mask", *GENERATORS])
def test_it_gives_its_own_array(name):
    mask_mod = getattr(gym, name)(*GENERATORS[name]) if name in GENERATORS else gym.causal_mask
    sizes = 2, 2, QUERIES.get(name, L), L
    expected = create_mask(mask_mod, *sizes, "cpu").numpy()
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(
        mf.from_mask_mod(mask_mod, *sizes, "cpu").dense(*sizes[2:]), expected
    )


def test_its_neighbourhood_is_ours():
    expected = create_mask(gym.generate_natten(16, 16, 5, 7), 1, 1, L, L, "cpu").numpy()
    np.testing.assert_array_equal(mf.neighborhood((16, 16), (5, 7)).dense(L, L), expected)
