"""`hf.pack` gives the unpacked model's results from fewer tokens, or leaves the model as it is."""

import copy
import functools

import pytest

import maskfuse as mf
from architectures import tiny
from hf_checks import (
    assert_same_outputs,
    check_packing,
    check_packing_left_it_alone,
    packed_twin,
    ragged,
)
from hf_models import assert_close, gradients, switched, torch, transformers


@functools.cache
def pair(name, head=None):
    plain = switched(tiny(name, head, num_hidden_layers=2))
    packed, reason = packed_twin(plain)
    assert reason is None
    return plain, packed


def tokens_computed(model, run):
    """The counts of rows that the linear layers get."""
    counts = set()
    layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    hooks = [
        layer.register_forward_pre_hook(lambda _, x: counts.add(x[0][..., 0].numel()))
        for layer in layers
    ]
    run()
    for hook in hooks:
        hook.remove()
    return counts


def labelled(model, side="right"):
    inputs = ragged(model, side)
    return inputs | {"labels": inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)}


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("llama", None),
        ("gpt2", None),
        ("gemma3_text", None),
        ("opt", None),
        ("roberta", None),
        ("modernbert", None),
        ("llama", "AutoModelForSequenceClassification"),
        ("bert", "AutoModelForSequenceClassification"),
        ("bert", "AutoModelForTokenClassification"),
        ("bart", None),
    ],
)
def test_results_losses_and_gradients(name, head):
    check_packing(*pair(name, head))


@pytest.mark.parametrize(("name", "count"), [("llama", 44), ("gpt_neox", 44), ("roberta", 66)])
def test_only_real_and_unshared_tokens_are_computed(name, count):
    _, packed = pair(name)
    assert tokens_computed(packed, lambda: packed(**labelled(packed))) == {count}


def test_sharing_can_be_turned_off():
    packed = mf.hf.pack(tiny("llama"), share_prefixes=False)
    assert tokens_computed(packed, lambda: packed(**labelled(packed))) == {66}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lfm2", "mixes tokens without a mask"),
        ("recurrent_gemma", "mixes tokens outside attention"),
        ("convbert", "attention code of its own"),
        ("t5", "count their own positions"),
        ("llama4_text", "count their own positions"),
    ],
)
def test_a_model_that_cannot_runs_unpacked_and_says_why(name, reason):
    model = tiny(name)
    twin, given = packed_twin(model)
    assert reason in given
    check_packing_left_it_alone(model, twin)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_faint_mixing_shows_in_any_dtype(dtype):
    model = tiny("llama").to(dtype)
    model.model.layers[1].mlp.register_forward_hook(lambda _, __, y: y + 1e-6 * y.roll(1, 1))
    assert "mixes tokens outside attention" in packed_twin(model)[1]


@pytest.mark.parametrize("name", ["model.embed_tokens", "model.layers.0", "model.norm"])
def test_a_hook_steers_each_sample_and_gets_its_own_gradient(name):
    inputs, found = ragged(pair("llama")[0], "right"), []
    real = inputs["attention_mask"][:, :, None]
    for model in pair("llama"):
        nudges = torch.arange(len(real)).reshape(-1, 1, 1) / 10 + 0 * real
        nudges.requires_grad_()
        with model.get_submodule(name).register_forward_hook(lambda _, __, y, by=nudges: y + by):
            logits = model(**inputs).logits * real
        found.append((logits, *torch.autograd.grad(logits.square().sum(), nudges)))
    for pieces in zip(*found, strict=True):
        assert_close(*pieces)


def test_the_hooks_of_transformers_leave_prefixes_shared():
    packed = mf.hf.pack(tiny("llama"))
    packed.enable_input_require_grads()
    inputs = labelled(packed) | {"output_hidden_states": True}
    assert tokens_computed(packed, lambda: packed(**inputs)) == {44}


def test_an_adapter_for_each_sample():
    peft = pytest.importorskip("peft")
    inputs, found = ragged(pair("llama")[0], "right"), []
    names = ["default", "__base__", "default", "__base__", "default"]
    for model in map(copy.deepcopy, pair("llama")):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
        found.append(
            peft.get_peft_model(model, config).eval()(**inputs, adapter_names=names).logits
        )
    assert_close(*found)


def test_a_head_that_reads_the_pads():
    model = tiny("bert", "AutoModel")
    model.pooler.forward = lambda hidden: hidden.mean(1)
    assert "reads its pads" in packed_twin(model)[1]


def test_pads_hold_zeros_unless_a_label_reads_them():
    plain, packed = pair("llama")
    inputs = ragged(plain, "left")
    assert not packed(**inputs).logits[inputs["attention_mask"] == 0].any()
    inputs["labels"] = inputs["input_ids"]
    assert_close(gradients(packed, **inputs), gradients(plain, **inputs))


def test_a_loss_of_the_callers_own():
    inputs, found = ragged(pair("llama")[0], "holes"), []
    for model in pair("llama"):
        logits = model(**inputs).logits.div_(2)
        loss = (logits.square() * inputs["attention_mask"][:, :, None]).sum()
        found.append(torch.autograd.grad(loss, model.get_input_embeddings().weight)[0])
    assert_close(*found)


def test_a_pooled_head_that_goes_by_the_ids_and_not_the_mask():
    plain, packed = pair("llama", "AutoModelForSequenceClassification")
    inputs = ragged(plain, "right")
    inputs["attention_mask"][:, 12:] = 0
    assert_close(packed(**inputs).logits, plain(**inputs).logits)


def test_a_span_head_and_a_choice_head():
    plain, packed = pair("bert", "AutoModelForQuestionAnswering")
    inputs = ragged(plain, "right")
    assert_same_outputs(packed(**inputs), plain(**inputs), inputs["attention_mask"])
    inputs |= dict.fromkeys(["start_positions", "end_positions"], torch.ones(5, dtype=torch.long))
    assert_close(packed(**inputs).loss, plain(**inputs).loss)  # Its softmax is over the pads too.
    plain, packed = pair("bert", "AutoModelForMultipleChoice")
    inputs = {name: x[None] for name, x in ragged(plain, "right").items()}
    assert_close(packed(**inputs).logits, plain(**inputs).logits)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_other_ways_to_call(name):
    plain, packed = pair(name)
    inputs = ragged(plain, "left")
    tokens, real = inputs["input_ids"], inputs["attention_mask"]
    for more in (
        {"position_ids": (real.cumsum(1) - 1) * real},
        {"position_ids": torch.arange(19)[None] % 7},  # Documents.
        {"position_ids": torch.arange(19) + torch.arange(5)[:, None]},
        {"input_ids": None, "inputs_embeds": plain.get_input_embeddings()(tokens)},
        {"attention_mask": mf.padding(keep=real)},
        {"attention_mask": mf.window(3)},
        {"attention_mask": None},
        {"output_attentions": True},
        {"is_causal": False},
        {"logits_to_keep": 2},
    ):
        assert_same_outputs(packed(**inputs | more), plain(**inputs | more), real)
    got, expected = (model(**inputs, output_hidden_states=True) for model in (packed, plain))
    assert_close(*(torch.stack(x.hidden_states)[:, real.bool()] for x in (got, expected)))
    assert torch.equal(packed(**inputs, return_dict=False)[0], got.logits)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("name", ["gemma3_text", "bart"])
def test_generation(name, options):
    plain, packed = pair(name)
    inputs = ragged(plain, "left") | options | {"max_new_tokens": 3, "output_logits": True}
    inputs["return_dict_in_generate"] = True
    inputs.pop("decoder_input_ids", None)
    got, expected = (torch.stack(model.generate(**inputs).logits) for model in (packed, plain))
    assert_close(got, expected)
    if name != "bart":
        assert max(tokens_computed(packed, lambda: packed.generate(**inputs))) < 66


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_in_a_copy(reentrant):
    plain, packed = pair("llama")
    packed = copy.deepcopy(packed).train()
    packed.activation_checkpointing_enable({"use_reentrant": reentrant})
    inputs = labelled(plain)
    assert tokens_computed(packed, lambda: gradients(packed, **inputs)) == {44}
    assert_close(gradients(packed, **inputs), gradients(plain, **inputs))


def test_trainer_with_lora(tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    inputs = labelled(pair("llama")[0])
    samples = [{name: x[b] for name, x in inputs.items()} for b in (0, 2, 4, 1)]
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2}
    settings |= {"optim": "sgd", "learning_rate": 1, "save_strategy": "no", "use_cpu": True}
    learned = []
    for prepare in (lambda model: model, mf.hf.pack):
        model = prepare(peft.get_peft_model(tiny("llama", num_hidden_layers=2), config))
        arguments = transformers.TrainingArguments(tmp_path, **settings)
        trainer = transformers.Trainer(model, arguments, train_dataset=samples)
        counts = tokens_computed(model, trainer.train)
        learned.append({name: p.detach() for name, p in model.named_parameters() if "lora" in name})
    assert max(counts) < 2 * 19
    assert_close(*learned)


@pytest.mark.parametrize("whole", [False, True])
def test_compiled_for_any_count_of_tokens(whole):
    plain = tiny("llama", num_hidden_layers=1)
    packed = packed_twin(plain)[0]
    torch.compiler.reset()
    (packed if whole else packed.model.layers[0]).compile(backend="eager", dynamic=True)
    for index, side in enumerate(["right", "holes"]):
        inputs = labelled(plain, side) | {"use_cache": False}
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            got = packed(**inputs)
        assert not got.logits[3, -1].any()
        assert_same_outputs(got, plain(**inputs), inputs["attention_mask"])


@pytest.mark.parametrize("label", [-5, 128])
def test_a_label_that_is_no_class(label):
    _, packed = pair("llama")
    inputs = labelled(packed)
    inputs["labels"][0, 3] = label
    with pytest.raises(IndexError, match="out of bounds"):
        packed(**inputs)


def test_only_models_are_taken():
    with pytest.raises(TypeError, match="model is a Linear"):
        mf.hf.pack(torch.nn.Linear(1, 1))
