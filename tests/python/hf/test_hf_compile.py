"""The Transformers back end under torch.compile."""

import pytest
from torch.fx.experimental.proxy_tensor import make_fx

from hf_models import assert_close, padded, small, switched, torch, transformers

TOKENS = padded("left", [6])["input_ids"]


@pytest.fixture
def models():
    eager = small("llama", num_hidden_layers=1)
    torch.compiler.reset()
    with torch.no_grad():
        yield eager, switched(eager)


def assert_same_logits(eager, ours, batch):
    real = batch["attention_mask"].bool()
    assert_close(ours(**batch, use_cache=False).logits[real], eager(**batch).logits[real])


def test_a_whole_model_is_one_graph_with_a_boolean_mask(models):
    eager, ours = models
    graphs, batch = [], padded("left")
    compiled = torch.compile(ours, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert_same_logits(eager, compiled, batch)
    (call,) = (node for node in graphs[0].graph.nodes if "maskfuse.attention" in str(node.target))
    assert len(call.all_input_nodes) == 4  # q, k, v and the mask, but no bias.


def test_a_graph_scans_no_tensor_for_causality_alone(models):
    eager, ours = models
    graph = make_fx(lambda tokens: ours(tokens).logits)(TOKENS)
    assert_close(graph(TOKENS.flip(1)), eager(TOKENS.flip(1)).logits)
    assert "from_dense" not in graph.code


def test_a_compiled_layer_follows_each_new_mask(models):
    eager, ours = models
    ours.model.layers[0].compile(fullgraph=True, backend="eager")
    assert_same_logits(eager, ours, padded("left"))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_logits(eager, ours, padded("left", (2, 11, 9)))


def test_a_row_of_fills_gives_eagers_result_compiled_or_not(models):
    eager, ours = models
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    for fill in (-1e4, -1e9, torch.finfo(torch.float32).min):
        mask = torch.full((1, 1, 6, 6), fill).triu(1)
        mask[:, :, 2] = fill
        expected = eager(TOKENS, attention_mask=mask).logits
        for model in (ours, compiled):
            # Beside -1e4, a float32 score is a multiple of 2^-10.
            assert_close(model(TOKENS, attention_mask=mask).logits, expected, 2**-10)


def test_static_generation_compiles_one_decoding_step(models):
    eager, ours = models
    graphs = []
    config = transformers.CompileConfig(
        fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph, mode=None
    )
    config._compile_all_devices = True
    options = padded("left") | {"max_new_tokens": 6}
    got = ours.generate(**options, cache_implementation="static", compile_config=config)
    assert torch.equal(got, eager.generate(**options))
    assert len(graphs) == 1
