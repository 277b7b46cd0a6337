"""What a CPU can show of the precautions for GPUs, containers and clusters."""

import sys
from types import ModuleType

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuits import InputError
from circuits.models.small import mamba
from circuits.models.small.recurrent import Recurrent
from circuits.support import devices, memory
from circuits.tasks.examples import Example, Target
from probes.engine import Mean, make_engine
from probes.graph.sites import Tap
from tests.support import random_transformer

UNLIMITED_V1 = 9223372036854771712
CGROUPS = {
    "a container, v2": ("0::/", {"memory.max": 1000}),
    "a container, v1": ("4:memory:/docker/ab", {"memory/memory.limit_in_bytes": 1000}),
    "Slurm, v2": (
        "0::/slurm/job_7/step_0/user",
        {"slurm/job_7/memory.max": 1000, "slurm/job_7/step_0/user/memory.max": "max"},
    ),
    "Slurm, v1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/other/memory.limit_in_bytes": 10,
            "memory/slurm/job_7/memory.limit_in_bytes": 1000,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2000,
        },
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_the_lowest_limit_on_this_process_is_its_memory(case, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.machine_memory() == memory.psutil.virtual_memory().total
    own, limits = CGROUPS[case]
    for file, text in (limits | {"own": own}).items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{text}\n")
    assert memory.machine_memory() == 1000


def test_a_recurrent_model_is_judged_without_cudnn_and_its_tf32(monkeypatch):
    model, seen = Recurrent("lstm", 3, 4, 1, torch.nn.Linear(4, 3)), []
    model.rnn.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.enabled))
    tokens = torch.tensor([[0, 1, 2]])
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with torch.no_grad():
        model(tokens)
    model(tokens)  # training keeps it
    assert seen == [False, True]


def test_no_addition_to_the_means_names_a_cell_twice():
    class Additions(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.index_add_.default:
                named.append(args[2].tolist())
            return function(*args, **kwargs or {})

    model, site, named = random_transformer(), Tap("mlp", 0), []
    rows = [(0, 1, 2, 1), (1, 1, 0), (2, 0, 0, 1), (1, 2, 2, 2)]
    examples = [Example(row, (Target(len(row) - 1, 0, 1),)) for row in rows]
    with Additions():
        mean = Mean(make_engine(model), examples, examples, [site])
    assert named
    assert all(len(set(cells)) == len(cells) for cells in named)
    outputs = [model.run_with_cache(torch.tensor([row]))[1]["mlp_out", 0][0] for row in rows]
    from_the_end = [[each[-back] for each in outputs if len(each) >= back] for back in (4, 3, 2, 1)]
    expected = torch.stack([torch.stack(each).mean(0) for each in from_the_end])
    torch.testing.assert_close(mean.by_position(site), expected, atol=1e-5, rtol=0)


def test_apples_gpu_is_refused_only_under_the_pytorch_that_is_wrong_on_it(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", "2.9.0")
    assert devices.pick_device("mps").type == "mps"
    monkeypatch.setattr(torch, "__version__", "2.8.0")
    assert devices.pick_device("cpu").type == "cpu"
    with pytest.raises(InputError, match="wrong numbers"):
        devices.pick_device("mps")


def test_mambas_kernels_are_in_use_only_if_they_import(tmp_path, monkeypatch):
    for name in ("mamba_ssm.ops.selective_scan_interface", "mamba_ssm.ops.triton.ssd_combined"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "causal_conv1d.py").write_text("raise OSError('undefined symbol: cuda')")
    monkeypatch.delitem(sys.modules, "causal_conv1d", raising=False)
    assert "causal_conv1d failed (undefined symbol: cuda)" in mamba.kernel_status("mamba2")

    monkeypatch.setitem(sys.modules, "causal_conv1d", ModuleType("causal_conv1d"))
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", None)
    assert "is using the CUDA kernels" in mamba.kernel_status("mamba2")
    with pytest.raises(InputError, match="without the kernel that Mamba needs"):
        mamba.kernel_status("mamba")
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", ModuleType("selective_scan_cuda"))
    assert "is using the CUDA kernels" in mamba.kernel_status("mamba")
