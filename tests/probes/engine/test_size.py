"""Half precision, one copy of the weights, memory that runs out, and devices other than the CPU."""

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformer_lens.model_bridge import TransformerBridge

import circuits
import probes
from circuits.models.layers.fused import fused_logits
from circuits.models.layers.maps import Unembedding
from circuits.models.lens.adapter import Adapter
from circuits.models.loading.by_name import load_subject
from circuits.models.small.architecture import untrained_twin
from circuits.support.errors import Failure, InputError
from circuits.tasks.examples import VOCABULARY, Example, Target
from probes import scan
from probes.engine import Donors, FastEngine, Intervention, Zero, budget, make_engine
from probes.engine.blocks import Block
from probes.engine.interventions import taps_of
from probes.engine.metrics import KL, LOGIT_DIFFERENCE
from probes.engine.readout import Readout
from probes.engine.rounding import rounding_noise
from probes.graph.places import Place
from probes.graph.sites import EMBEDDING, Component, Edge, Tap
from probes.measures import attention_maps
from tests.circuits.models.test_families import FAMILIES
from tests.probes.engine.test_engine import ARCHITECTURES, ragged_examples
from tests.support import random_transformer, rng
from tests.tiny_models import GROUPED, hugging_face, save_model

PAIRS = [
    {"clean": f"{a} b 1 c", "corrupt": f"{a} b 2 c", "answer": " a", "wrong_answer": " b"}
    for a in "defghijklmno"
]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), "llama", random_norms=True, **GROUPED)


class Watcher(TorchDispatchMode):
    """Notes the tensors that every operation gives."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = (x for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self.seen += [(x.device.type, x.dtype, x.numel()) for x in tensors]
        return result


def test_the_engine_the_bridge_and_the_reference_share_their_weights(llama):
    subject = load_subject(str(llama), dtype="bfloat16")
    read = make_engine(subject.model).transformer
    maps = [read.unembedding]
    for layer in read.layers:
        attention, mlp = layer.attention, layer.mlp
        maps += [attention.query, attention.key, attention.value, attention.output]
        maps += [mlp.gate, mlp.up, mlp.down]
    ours = {each.weight.data_ptr() for each in maps} | {read.token_embedding.data_ptr()}
    for model in (subject.model, subject.original):
        assert {x.data_ptr() for x in model.parameters() if x.ndim == 2} == ours
        assert {x.dtype for x in model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_every_family_is_patched_in_bfloat16(name, tmp_path):
    folder = save_model(tmp_path, name, **FAMILIES[name].settings | {"initializer_range": 0.1})
    engine = make_engine(load_subject(str(folder), dtype="bfloat16").model)
    assert (engine.name == "fast") == FAMILIES[name].fast
    clean, corrupt = (Example((1, 2, x, 4), (Target(3, 5, 6),)) for x in (3, 7))
    everything = [Intervention((EMBEDDING,)), Intervention((EMBEDDING, *engine.components))]
    found = engine.sweep([clean], everything, Donors([corrupt])).metric
    logits = hugging_face(folder)(torch.tensor([corrupt.tokens])).logits[0, -1]
    np.testing.assert_allclose(found, float(logits[5] - logits[6]), atol=0.05)


def test_a_checkpoint_in_shards_loads_whole(llama, tmp_path):
    save_model(tmp_path, "llama")
    (tmp_path / "model.safetensors").unlink()
    original, tokens = hugging_face(llama), (3, 1, 4, 1, 5)
    original.save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    found = make_engine(load_subject(str(tmp_path)).model).last_logits([tokens])
    torch.testing.assert_close(found, original(torch.tensor([tokens])).logits[:, -1])


def test_weights_that_cannot_fit_are_refused_before_they_are_read(llama, monkeypatch):
    size = (llama / "model.safetensors").stat().st_size
    monkeypatch.setattr("circuits.support.memory.machine_memory", lambda: 0.75 * size)
    with pytest.raises(InputError, match=r"in float32 needs .* try --dtype bfloat16"):
        load_subject(str(llama))
    assert load_subject(str(llama), dtype="bfloat16").pretrained


def test_in_half_precision_the_stream_and_the_logits_keep_their_digits():
    """Around 4,096, bfloat16 counts in steps of 32, so a sum in it would lose the whole model."""
    model = random_transformer(parallel_attn_mlp=True).to(torch.bfloat16, print_details=False)
    model.embed.W_E.data += 4096 * (torch.arange(17) == 1)[:, None]
    model.blocks[0].attn.b_O.data += 4096
    model.unembed.b_U.data[:] = 4096
    examples, _ = ragged_examples(rng(), 6, 2)
    half = make_engine(model).score(examples).by_target
    exact = make_engine(model.to(torch.float64, print_details=False), plain=True)
    expected = exact.score(examples).by_target
    assert np.abs(expected).mean() > 0.3
    np.testing.assert_allclose(half, expected, atol=0.05)


@pytest.mark.parametrize("plain", [False, True])
def test_the_measured_noise_is_about_as_large_as_the_real_error(llama, plain):
    examples, _ = ragged_examples(rng(), 16, 3)
    exact = make_engine(load_subject(str(llama)).model)
    assert rounding_noise(exact, examples, LOGIT_DIFFERENCE) is None
    for dtype in ("bfloat16", "float16"):
        engine = make_engine(load_subject(str(llama), dtype=dtype).model, plain)
        errors = engine.score(examples).metric - exact.score(examples).metric
        real = 2 * np.sqrt(np.square(errors).mean())
        assert real / 3 < rounding_noise(engine, examples, LOGIT_DIFFERENCE) < 3 * real


def test_nothing_below_the_noise_is_named(llama, monkeypatch):
    def patching():
        flags = {"probes": "patching,ablation", "control": False, "dtype": "bfloat16"}
        return probes.run(llama, pairs=PAIRS, **flags)

    found = patching()
    assert (found["run"]["dtype"], found["run"]["engine"]) == ("bfloat16", "fast")
    assert 0 < found["run"]["rounding_noise"] <= found["probes"]["ablation"]["threshold"]
    assert found["probes"]["patching"]["named"]
    monkeypatch.setattr("probes.engine.rounding._DEVIATIONS", 1e4)
    assert not any(patching()["named"].values())


@pytest.mark.parametrize("processed", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "gemma2", "qwen3"])
@torch.no_grad()
def test_a_users_own_bridge_runs_on_the_fast_engine(name, processed, tmp_path):
    folder = save_model(tmp_path, name, random_norms=True, **FAMILIES[name].settings)
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    quick, plain = make_engine(bridge), make_engine(bridge, plain=True)
    examples, _ = ragged_examples(rng(), 3, 2)
    each = [Intervention((c,)) for c in quick.components[2:7]]
    assert quick.name == "fast"
    found, expected = (engine.sweep(examples, each, Zero()).metric for engine in (quick, plain))
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_gemma_3_with_a_vision_tower_runs_on_the_fast_engine(tmp_path):
    folder = save_model(tmp_path, "gemma3_text", **FAMILIES["gemma3_text"].settings)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=transformers.AutoConfig.from_pretrained(folder).to_dict(),
        vision_config=vision | {"num_attention_heads": 1, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
        initializer_range=0.2,
    )
    original = transformers.Gemma3ForConditionalGeneration(config).eval()
    original.save_pretrained(folder)
    engine, tokens = make_engine(load_subject(str(folder)).model), tuple(range(3, 14))
    expected = original(torch.tensor([tokens])).logits[:, -1]
    assert engine.name == "fast"
    torch.testing.assert_close(engine.last_logits([tokens]), expected, atol=2e-4, rtol=0)


def test_a_bridges_untrained_twin_has_its_sizes_and_other_weights(llama):
    model = load_subject(str(llama)).model
    own, twin, again = map(make_engine, (model, untrained_twin(model, 0), untrained_twin(model, 1)))
    logits = [engine.last_logits([(1, 2, 3)]) for engine in (own, twin, again)]
    assert (twin.name, twin.sizes) == ("fast", own.sizes)
    assert (logits[0] - logits[1]).abs().max() > 0.1 < (logits[1] - logits[2]).abs().max()


def test_dtype_is_only_for_a_model_given_by_name():
    with pytest.raises(InputError, match="dtype applies only"):
        probes.run(random_transformer(), "counter", dtype="bfloat16")


def test_frequencies_that_change_on_long_prompts_send_the_study_to_the_plain_engine(tmp_path):
    folder = save_model(tmp_path, "phi3", **FAMILIES["phi3"].settings)
    long = {key: "q " * 70 + PAIRS[0][key] for key in ("clean", "corrupt")}
    for pair, engine in ((PAIRS[0], "fast"), (PAIRS[0] | long, "plain")):
        found = probes.run(folder, pairs=[pair], probes="diagonal", control=False)
        (row,) = found["data"]["examples"]
        logits = hugging_face(folder)(torch.tensor([row["tokens"]])).logits[0, -1].detach()
        expected = float(logits[row["answers"][0]] - logits[row["rivals"][0]])
        assert found["run"]["engine"] == engine
        assert found["behaviour"]["logit_difference"]["mean"] == pytest.approx(expected, abs=1e-3)


def with_room_for(tokens, monkeypatch):
    """Every layer runs out of memory beyond this many tokens, as a GPU's would."""
    run, tried = Block.__call__, []

    def limited(block, resid, *args):
        tried.append(resid.shape[:3].numel())
        if tried[-1] > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return run(block, resid, *args)

    monkeypatch.setattr(Block, "__call__", limited)
    return tried


def test_running_out_of_memory_halves_the_batch_and_changes_no_result(monkeypatch):
    model, (examples, donors) = random_transformer(), ragged_examples(rng(), 30, 2)

    def results():
        engines = [make_engine(model) for _ in range(3)]
        each = [Intervention((c,)) for c in engines[0].components]
        swept = engines[0].sweep(examples, each, Donors(donors), top1=True)
        seen = engines[1].at_queries(examples, [Tap("mlp", 2)])[Tap("mlp", 2)]
        return swept.metric, swept.right, seen.numpy(), engines[2].score(examples).metric

    expected, tried = results(), with_room_for(40, monkeypatch)
    for found, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert 3 <= sum(size > 40 for size in tried) < 20


def test_memory_that_is_too_small_for_one_prompt_gives_one_line(monkeypatch, tmp_path, capsys):
    with_room_for(3, monkeypatch)
    assert scan.main(["--model", "counter-built", "--bits", "4", "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: out of memory; try")
    with pytest.raises(Failure, match="out of memory"):
        probes.run("counter-built", bits=4)


def test_the_cpus_own_error_counts_as_running_out():
    with pytest.raises(Failure), circuits.support.memory.one_line_if_out_of_memory():
        torch.empty(2**50)


def test_batches_follow_free_memory(monkeypatch):
    model, (examples, _) = random_transformer(), ragged_examples(rng(), 30, 0)

    def batches(free):
        monkeypatch.setattr(budget, "free_memory_on", lambda device: free)
        return len(list(make_engine(model).batches(examples, [0] * 30)))

    assert batches(10**9) == 1 < batches(10**6) < batches(10**5)


@pytest.mark.parametrize("plain", [False, True])
def test_attention_summaries_equal_the_whole_patterns(plain):
    model, (examples, _) = random_transformer(), ragged_examples(rng(), 6, 3)
    found = dict(attention_maps.summaries(make_engine(model, plain), examples))
    for row, example in enumerate(examples):
        _, cache = model.run_with_cache(torch.tensor([example.tokens]))
        whole = torch.cat([cache["pattern", layer][0] for layer in range(3)])
        sums = [whole.diagonal(-back, 1, 2).sum(1) for back in range(len(example.tokens))]
        np.testing.assert_allclose(found[row].by_offset, torch.stack(sums, 1), atol=1e-5)
        queries = [target.query for target in example.targets]
        np.testing.assert_allclose(found[row].at_targets, whole[:, queries], atol=1e-5)


def test_mps_is_accepted_where_there_is_one(monkeypatch):
    for present in (False, True):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda present=present: present)
        if present:
            assert circuits.support.devices.pick_device("mps") == torch.device("mps")
        else:
            with pytest.raises(InputError, match="no Apple GPU"):
                circuits.support.devices.pick_device("mps")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("metric", [LOGIT_DIFFERENCE, KL], ids=lambda metric: metric.name)
@torch.no_grad()
def test_a_sweeps_loop_never_waits_for_the_device_and_puts_no_float64_on_it(dtype, metric):
    """A tensor on the meta device has no values, so reading one back raises."""
    model = random_transformer(**ARCHITECTURES[-1]).to(dtype, print_details=False)
    engine = FastEngine(Adapter(model.to("meta", print_details=False)))
    examples, _ = ragged_examples(rng(), 4, 3)
    examples[0] = Example(examples[0].tokens, (Target(3, 1, VOCABULARY),))
    parts = engine.components
    sweeps = [
        [Intervention((c,)) for c in (*parts, Component("neuron", 0, 1))],
        [Intervention((c,), Place.before_last(1)) for c in parts],
        [Intervention((Edge(parts[0], c, p),)) for c, p in ((parts[5], "K"), (None, ""))],
    ]
    with Watcher() as watcher:
        (batch,) = engine.batches(examples, [3] * 4)
        readout = Readout(engine.unembedding, batch, metric, engine.run(batch), check_later=True)
        for each in sweeps:
            values = Zero().values(engine, batch, taps_of(each))
            for chosen, final in engine._intervene(batch, each, values):
                assert readout.terms(final).shape[:2] == (4, len(chosen))
                assert readout.terms(final).dtype == torch.float32
                assert readout.hit(final).is_meta
    on_device = {dtype for device, dtype, _ in watcher.seen if device == "meta"}
    assert torch.float32 in on_device and not on_device & {torch.float64, torch.complex128}
    with pytest.raises(NotImplementedError, match="meta"):
        readout.checks.require()


def test_the_training_pass_never_waits_for_the_device():
    model = random_transformer(d_vocab=3).to("meta", print_details=False)
    tokens, queries = (torch.zeros(40, n, dtype=torch.long, device="meta") for n in (9, 2))
    fused_logits(Adapter(model).transformer(), tokens, queries).sum().backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_gradient_through_half_precision_logits_keeps_no_wide_copy_of_the_weights(dtype):
    torch.manual_seed(0)
    weight, normed = torch.randn(16, 300).to(dtype), torch.randn(3, 16, requires_grad=True)
    tiny, kept = 1e-9 * torch.randn(3, 300), []  # float16 itself would round these to zero
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        logits = Unembedding(weight, torch.zeros(300, dtype=dtype))(normed)
    assert not kept
    torch.testing.assert_close(logits, normed @ weight.float())
    (found,), expected = torch.autograd.grad(logits, normed, tiny), tiny @ weight.float().T
    assert (found - expected).norm() < 0.01 * expected.norm()
