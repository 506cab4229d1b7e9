import copy
import io
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from conftest import ENVIRONMENT, NEEDS_GPU, ROOT

import sparsed

from .conftest import same

torch = pytest.importorskip("torch")
BlockSparseLinear = pytest.importorskip("sparsed.torch").BlockSparseLinear
spmm = pytest.importorskip("sparsed.torch").spmm

DENSE = np.arange(256.0, dtype=np.float32).reshape(16, 16) % 5
needs_gpu = pytest.mark.skipif(not NEEDS_GPU, reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@devices
@pytest.mark.filterwarnings("ignore:Sparse")
def test_put_takes_tensors(gpu, device):
    tensor = torch.tensor(DENSE, device=device, requires_grad=True)
    same(gpu.put(tensor.T[::2]), DENSE.T[::2])
    halves = tensor.detach().to(torch.bfloat16)
    assert torch.equal(gpu.put(halves).torch(device), halves)
    csr = tensor.detach().to_sparse_csr()
    blocks = csr.cpu().to_sparse_bsr((8, 8)).to(device)
    for matrix in (csr, tensor.detach().to_sparse(), tensor.detach().to_sparse_csc(), blocks):
        same(gpu.put(matrix) @ tensor[0], DENSE @ DENSE[0])
    same(gpu.put(blocks, block_size=8, dtype=torch.float16), DENSE)


@devices
@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("block", "shape"), [(8, (3, 5, 44, 30)), (32, (1, 150, 128, 96))])
def test_gradients_match_a_masked_dense_layer(gpu, device, activation, dtype, block, shape):
    torch.manual_seed(0)
    *samples, inputs, outputs = shape
    linear = torch.nn.Linear(inputs, outputs).to(device, dtype)
    layer = BlockSparseLinear.from_linear(gpu, linear, block, 0.5, activation=activation)
    x = torch.randn(*samples, inputs).to(device, dtype).requires_grad_()
    dy = torch.randn(*samples, outputs).to(device, dtype)
    y = layer(x)
    y.backward(dy)

    mask = torch.kron(layer.mask.cpu().double(), torch.ones(block, block))[:outputs, :inputs]
    assert layer.mask.sum() == layer.mask.numel() // 2
    exact = [t.detach().cpu().double().requires_grad_() for t in (x, linear.weight, linear.bias)]
    expected = torch.nn.functional.linear(exact[0], exact[1] * mask, exact[2])
    expected = getattr(torch.nn.functional, activation)(expected) if activation else expected
    expected.backward(dy.cpu().double())

    found = y, x.grad, layer.to_dense(layer.weight.grad), layer.bias.grad
    for ours, theirs in zip(found, (expected, *(t.grad for t in exact)), strict=True):
        assert (ours.dtype, ours.device.type) == (dtype, device)
        error = (ours.cpu().double() - theirs).abs().max() / theirs.abs().max()
        assert error <= (16 if dtype == torch.float32 else 2) * torch.finfo(dtype).eps


def test_trains_and_leaves_only_its_pattern(gpu):
    torch.manual_seed(0)
    layer = BlockSparseLinear(gpu, 16, 16, 8, [[1, 0], [1, 1]], bias=False)
    x, target = torch.randn(64, 16), torch.randn(16, 16).tril()
    optimizer = torch.optim.SGD(layer.parameters(), lr=5)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(layer(x), x @ target.T).backward()
        optimizer.step()
    assert torch.allclose(layer.to_dense(), target, atol=1e-2)
    assert len(gpu.objects()) == 1


def test_a_checkpoint_brings_its_mask(gpu):
    first, second = (BlockSparseLinear(gpu, 16, 8, 8, mask) for mask in ([[1, 0]], [[0, 1]]))
    x = torch.randn(4, 16)
    assert not torch.equal(first(x), second(x))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(x), second(x))
    assert torch.equal(first(x), copy.deepcopy(second)(x))


def test_backward_frees_the_activations_unless_the_graph_is_retained(gpu):
    layer = BlockSparseLinear(gpu, 8, 8, 8, [[1]], activation="gelu")
    loss = layer(torch.randn(4, 8)).sum()
    loss.backward(retain_graph=True)
    once = layer.weight.grad.clone()
    loss.backward()
    assert torch.equal(layer.weight.grad, 2 * once)
    assert len(gpu.objects()) == 1
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def small_layer(gpu, device, **options):
    torch.manual_seed(0)
    layer = BlockSparseLinear(
        gpu, 32, 16, 8, [[1, 0, 1, 0], [0, 1, 1, 1]], device=device, **options
    )
    return layer, torch.randn(6, 32, device=device, requires_grad=True)


def with_gradients(module, layer, x):
    y = module(x)
    return y, *torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])


@devices
def test_a_pass_is_one_request_and_brings_the_weight_only_if_it_has_changed(gpu, calls, device):
    layer, x = small_layer(gpu, device)

    def operations(work):
        calls.clear()
        result = work()
        (request,) = [request for name, request in calls if name != "CreateRegion"]
        return result, [step.WhichOneof("operation") for step in request.steps]

    layer(x)
    y, forward = operations(lambda: layer(x))
    _, backward = operations(y.sum().backward)
    assert (forward, backward) == (["bsmm"], ["bsmm", "sddmm", "values"])
    layer.weight.data.mul_(2)  # Unseen by the tensor's version.
    y, forward = operations(lambda: layer(x))
    assert forward == ["with_values", "bsmm"]
    assert torch.allclose(y, x @ layer.to_dense().T + layer.bias, atol=1e-5)
    assert operations(lambda: layer(x))[1] == ["bsmm"]


@devices
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_without_shared_memory_it_gives_the_same_bits(gpu, device, activation):
    layer, x = small_layer(gpu, device, activation=activation)
    a = gpu.put(scipy.sparse.csr_array(DENSE[:9, :6]))
    with sparsed.connect(gpu.address, shared_memory=False) as remote:
        twin, _ = small_layer(remote, device, activation=activation)
        for _ in range(2):
            pairs = zip(with_gradients(layer, layer, x), with_gradients(twin, twin, x), strict=True)
            assert all(torch.equal(*pair) for pair in pairs)
            for each in layer, twin:
                each.weight.data.mul_(2)
        far = remote.find(a.handle)
        assert torch.equal(spmm(a.T, spmm(a, x)), spmm(far.T, spmm(far, x)))


@devices
def test_a_backward_pass_takes_the_weight_of_its_own_forward_pass(gpu, device):
    layer, x = small_layer(gpu, device, bias=False)
    first, expected = layer(x).sum(), layer.to_dense().sum(dim=0).expand_as(x)
    layer.weight = torch.nn.Parameter(3 * layer.weight.detach())
    second = layer(x).sum()
    for factor, loss in (1, first), (3, second):
        assert torch.allclose(torch.autograd.grad(loss, x)[0], factor * expected, atol=1e-5)


def test_two_views_of_one_weight_are_two_weights(gpu):
    layer, x = small_layer(gpu, "cpu", bias=False)
    blocks, total, expected = layer.weight.detach(), 0, 0
    for view in blocks, blocks.transpose(1, 2):
        layer.weight = torch.nn.Parameter(view)
        total, expected = total + layer(x).sum(), expected + layer.to_dense().sum(dim=0)
    assert torch.allclose(torch.autograd.grad(total, x)[0], expected.expand_as(x), atol=1e-5)


def test_the_copy_of_a_parametrized_layer_has_a_resident_weight_of_its_own(gpu):
    layer, x = small_layer(gpu, "cpu")
    torch.nn.utils.parametrize.register_parametrization(layer, "weight", torch.nn.Tanh())
    twin = copy.deepcopy(layer.type(torch.float32))
    assert torch.equal(twin(x), layer(x))
    assert torch.allclose(twin(x), x @ twin.to_dense().T + twin.bias, atol=1e-5)
    assert len(gpu.objects()) == 2


@devices
def test_only_the_gradients_that_are_wanted_are_computed(gpu, device):
    layer, x = small_layer(gpu, device, activation="relu")
    _, *expected = with_gradients(layer, layer, x)
    leaves = [x, *layer.parameters()]
    for wanted, gradient in zip(leaves, expected, strict=True):
        for leaf in leaves:
            leaf.requires_grad_(leaf is wanted)
        assert torch.equal(torch.autograd.grad(layer(x).square().sum(), wanted)[0], gradient)


def test_an_input_that_has_changed_fails_the_backward_pass_as_in_a_dense_layer(gpu):
    layer, x = BlockSparseLinear(gpu, 8, 8, 8, [[1]]), torch.ones(2, 8)
    loss = layer(x).sum()
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_backward_pass_outlives_its_layer_and_takes_no_samples(gpu):
    layer, x = small_layer(gpu, "cpu")
    expected = layer.to_dense().sum(dim=0).expand_as(x)
    assert (layer(x[:0]).shape, layer(x[0]).shape) == ((0, 16), (16,))
    assert torch.equal(layer(x).mul_(2), 2 * layer(x))
    loss = layer(x).sum()
    del layer
    assert torch.allclose(torch.autograd.grad(loss, x)[0], expected, atol=1e-6)


@devices
def test_autocast_runs_it_in_the_low_type_and_keeps_f32_gradients(gpu, device):
    layer, x = small_layer(gpu, device, activation="gelu")
    exact = with_gradients(layer, layer, x)
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    low = y, *torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])
    assert [tensor.dtype for tensor in low] == [torch.bfloat16] + 3 * [torch.float32]
    for ours, theirs in zip(low, exact, strict=True):
        assert 0 < (ours - theirs).abs().max() <= 0.03 * theirs.abs().max()
    assert torch.equal(layer(x), exact[0])


@devices
def test_a_saved_or_copied_layer_is_one_of_its_own(gpu, device):
    layer, x = small_layer(gpu, device)
    expected, file = layer(x), io.BytesIO()
    torch.save(torch.nn.Sequential(layer), file)
    file.seek(0)
    twins = torch.load(file, weights_only=False)[0], copy.deepcopy(layer)
    torch.nn.init.zeros_(layer.weight)
    for twin in twins:
        assert not torch.equal(layer(x), expected)
        assert torch.equal(twin(x), expected)
        assert twin.gpu is gpu


def test_a_layer_that_another_process_loads_takes_the_default_server(gpu, tmp_path):
    layer, x = small_layer(gpu, "cpu")
    layer._resident._address = f"unix:{tmp_path}/gone"
    torch.save((layer, x), tmp_path / "model")
    program = f"""
import torch
layer, x = torch.load({str(tmp_path / "model")!r}, weights_only=False)
assert torch.allclose(layer(x), x @ layer.to_dense().T + layer.bias, atol=1e-5)
"""
    variables = {"PYTHONPATH": str(ROOT / "client/python"), "SPARSED_SERVER": gpu.address}
    subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT | variables, check=True)


@devices
@pytest.mark.skipif(not hasattr(torch, "compile"), reason="needs PyTorch 2")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiles_as_one_graph(gpu, device):
    layer, x = small_layer(gpu, device, activation="gelu")
    model = torch.nn.Sequential(torch.nn.Tanh(), layer, torch.nn.Tanh())
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for samples in x, torch.cat([x, 2 * x]):
        pairs = zip(*(with_gradients(m, layer, samples) for m in (compiled, model)), strict=True)
        assert all(torch.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)
        layer.weight.data.mul_(0.5)

    a = gpu.put(scipy.sparse.identity(6, "f4") * 2)
    doubled = torch.compile(lambda v: spmm(a, v.sin()).cos(), backend=backend)(x)
    assert torch.allclose(doubled, (2 * x.sin()).cos(), atol=1e-6)


@devices
@pytest.mark.parametrize("columns", [(), (5,)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_spmm_and_its_gradient_match_a_dense_product(gpu, calls, device, columns, dtype):
    dense = DENSE[:12] * (DENSE[:12] > 2)
    a, exact = gpu.put(scipy.sparse.csr_array(dense)), torch.tensor(dense).double()
    x = torch.randint(-3, 4, (16, *columns)).to(device, dtype).requires_grad_()
    dy = torch.randint(-3, 4, (12, *columns)).to(device, dtype)
    calls.clear()
    y = spmm(a, x)
    y.backward(dy)
    assert [name for name, _ in calls if name != "CreateRegion"] == ["Execute"] * 2
    for ours, theirs in (y, exact @ x.cpu().double()), (x.grad, exact.T @ dy.cpu().double()):
        assert (ours.dtype, ours.device.type) == (dtype, device)
        assert torch.equal(ours.cpu().double(), theirs)
    assert len(gpu.objects()) == 1


def test_spmm_has_a_second_derivative_and_refuses_what_it_cannot_take(gpu):
    gpu.put(scipy.sparse.random(4, 3, 0.7, random_state=0), "graph")
    x = torch.randn(4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda v: spmm(gpu.named("graph").T, v).square(), [x])
    with pytest.raises(TypeError, match="floating-point"):
        spmm(gpu["graph"], torch.ones(3, dtype=torch.int64))
    with pytest.raises(TypeError, match="gpu.put"):
        spmm(torch.eye(4), x)
    with pytest.raises(sparsed.errors.OperandMismatchError):
        spmm(gpu["graph"], x)


def test_the_graph_convolution_example_learns_from_the_edges(gpu):
    words = [sys.executable, ROOT / "examples/graph_convolution.py", "2000", gpu.address]
    environment = ENVIRONMENT | {"PYTHONPATH": str(ROOT / "client/python")}
    output = subprocess.check_output(words, env=environment, text=True)
    alone, network = map(float, re.findall(r"([\d.]+)% right", output))
    assert alone < 55 < 90 < network
