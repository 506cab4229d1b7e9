import copy

import numpy as np
import pytest
from conftest import NEEDS_GPU

from .conftest import same

torch = pytest.importorskip("torch")
BlockSparseLinear = pytest.importorskip("sparsed.torch").BlockSparseLinear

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
