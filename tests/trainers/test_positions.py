"""`--positions alibi` and `none`, against what their definitions say and TransformerLens gives."""

import pytest
import torch

import circuits
import trainers
from circuits.models.small.architecture import Architecture, parameter_count


def fresh(positions, layers=1):
    return Architecture("transformer", 16, layers, 3, 64, heads=4, positions=positions).build()


def test_alibi_takes_a_slope_off_for_each_token_and_has_no_parameter_of_its_own():
    model = fresh("alibi")
    pattern = model.run_with_cache(torch.zeros(1, 5, dtype=int))[1]["pattern", 0][0, :, -1]
    slopes = torch.tensor([1 / 4, 1 / 16, 1 / 64, 1 / 256])  # Press et al.: 2^(-8 h / heads)
    torch.testing.assert_close(pattern, (slopes[:, None] * torch.arange(5)).softmax(-1))
    assert parameter_count(model) == parameter_count(fresh("rope"))


@pytest.mark.parametrize("positions", ["none", "rope", "alibi", "learned"])
def test_only_without_positions_is_one_layer_blind_to_order(positions):
    model = fresh(positions).double()
    first, second = model(torch.tensor([[0, 0, 1, 1, 2], [1, 1, 0, 0, 2]]))[:, -1]
    assert torch.allclose(first, second, rtol=0, atol=1e-12) == (positions == "none")
    assert Architecture.of(model).positions == positions


@pytest.mark.parametrize("positions", ["alibi", "none"])
def test_both_engines_train_the_same_model_and_the_folder_gives_it_back(positions, tmp_path):
    flags = {"positions": positions, "bits": 4, "width": 16, "steps": 4, "batch_size": 8}
    fast, plain = (
        trainers.train_model("counter", out=tmp_path / engine, engine=engine, **flags)
        for engine in ("fast", "plain")
    )
    assert fast.metrics[-1]["loss"] == pytest.approx(plain.metrics[-1]["loss"], abs=1e-4)
    assert fast.metrics[-1]["loss"] < fast.metrics[0]["loss"]
    tokens = torch.tensor([[0, 1, 1, 0, 2, 0]])
    assert torch.equal(circuits.load_model(fast.folder)(tokens), fast.model(tokens))
