"""`torch.compile` and `anycl.load`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import anycl

PLACES = pytest.mark.parametrize("place", ["cpu", "anycl"])


@PLACES
def test_training_with_a_batch_that_changes(place):
    module = nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.GELU())
    batches, states = [torch.randn(size, 4) for size in (5, 7, 9)], []
    for ours in (False, True):
        trained = copy.deepcopy(module).to(place if ours else "cpu")
        forward = torch.compile(trained, backend="anycl", dynamic=True) if ours else trained
        optimizer = torch.optim.SGD(trained.parameters(), 0.1)
        for number, batch in enumerate(batches):
            optimizer.zero_grad()
            with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
                forward(batch.to(trained[0].weight.device)).square().mean().backward()
            optimizer.step()
        states.append(trained.cpu().state_dict())
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data[0].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.data * 3),
    "a new parameter": lambda layer: setattr(layer, "bias", nn.Parameter(layer.bias + 1)),
    "through NumPy": lambda layer: layer.weight.detach().cpu().numpy().fill(2),
}


@PLACES
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_to_the_weights_is_seen(place, change):
    layer, x = nn.Linear(4, 3).to(place), torch.randn(2, 4).to(place)
    compiled = torch.compile(layer, backend="anycl")
    for _ in range(3):
        torch.testing.assert_close(compiled(x).cpu(), layer(x).cpu())
        CHANGES[change](layer)


@torch.no_grad()
def test_a_hosts_weights_are_sent_once(monkeypatch):
    from anycl.aten import mirrors

    sent, upload = [], mirrors._uploaded
    monkeypatch.setattr(mirrors, "_uploaded", lambda x, device: sent.append(x.shape) or upload(x, device))
    compiled = torch.compile(nn.Linear(4, 3), backend="anycl")
    for _ in range(3):
        compiled(torch.randn(2, 4))
    assert (sent.count((3, 4)), sent.count((2, 4))) == (1, 3)


@PLACES
def test_writes_views_and_branches(place):
    def function(x, y):
        x[1:].mul_(2)
        z = (x + y).t()
        return (z[0], z) if z.sum() > 0 else (z[1], -z)

    x, y = torch.rand(3, 2), torch.rand(2)
    given = x.to(place, copy=True)
    row, whole = torch.compile(function, backend="anycl")(given, y.to(place))
    expected = function(x, y)
    whole += 1
    torch.testing.assert_close([given.cpu(), row.cpu(), whole.cpu()], [x, expected[0] + 1, expected[1] + 1])


@PLACES
def test_a_float_that_changes(place):
    compiled, x = torch.compile(lambda x, scale: x * scale, backend="anycl"), torch.ones(2, device=place)
    assert [compiled(x, scale).tolist() for scale in (0.5, 1.5, 2.5)] == [[0.5] * 2, [1.5] * 2, [2.5] * 2]


def test_resizing_to_a_size_that_changes():
    def function(x):
        return nn.functional.interpolate(x, scale_factor=1.5)

    x = torch.randn(1, 1, 4, 6)
    torch.testing.assert_close(torch.compile(function, backend="anycl", dynamic=True)(x), function(x))


def test_an_optimizers_step():
    weight = nn.Parameter(torch.ones(2, device="anycl"))
    weight.grad = torch.ones(2, device="anycl")
    torch.compile(torch.optim.Adam([weight], 0.25, foreach=True).step, backend="anycl")()
    assert weight.tolist() == pytest.approx([0.75, 0.75], abs=1e-4)


def test_branches_do_not_run_on_the_host_unasked():
    def function(x, branch):
        return torch.cond(x.sum() > 0, branch, lambda x: x * 2, (x,))

    compiled, x = torch.compile(function, backend="anycl"), torch.eye(2)
    assert [compiled(y, lambda x: x + 1).sum() for y in (x, -x)] == [6, -4]
    with pytest.raises(RuntimeError, match=r"lacks the operator aten\.linalg_matrix_exp"):
        compiled(x, lambda x: x.matrix_exp())


@PLACES
@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_dropout_draws_anew_and_its_gradient_fits(place, in_checkpoint):
    def function(x):
        dropout = nn.functional.dropout
        return checkpoint(dropout, x, use_reentrant=False) if in_checkpoint else dropout(x)

    compiled = torch.compile(function, backend="anycl")
    x = torch.ones(64, device=place, requires_grad=True)
    first, other = compiled(x), compiled(x)
    first.sum().backward()
    assert torch.equal(x.grad, first)
    assert not torch.equal(first, other)


@PLACES
def test_a_missing_operator_is_named(place):
    with pytest.raises(RuntimeError, match=r"lacks the operator aten\.geqrf"):
        torch.compile(lambda x: torch.geqrf(x + 1)[0], backend="anycl")(torch.eye(3, device=place))


def test_a_decomposition_that_leads_back_to_itself():
    layer, x = nn.PReLU(), torch.randn(6, requires_grad=True)
    (found,) = torch.autograd.grad(torch.compile(layer, backend="anycl")(x).sum(), layer.weight)
    torch.testing.assert_close(found[0], x.clamp(max=0).sum())


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="not 'fast'"):
        torch.compile(nn.ReLU(), backend="anycl", options={"fast": True})(torch.ones(2))


@pytest.mark.parametrize("as_onnx", [False, True])
def test_loading_exported_programs(as_onnx):
    module, x = nn.Sequential(nn.Linear(4, 3), nn.ReLU()).eval(), torch.randn(5, 4)
    program = torch.export.export(module, (x[:2].clone(),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    model = anycl.load(torch.onnx.export(program, verbose=False) if as_onnx else program)
    (found,) = model.run(x.numpy()).values()
    np.testing.assert_allclose(found, module(x).detach(), atol=1e-6)
    with pytest.raises(anycl.InputError, match="exported first"):
        anycl.load(module)


@PLACES
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fast_paths_of_pytorchs_transformer(place, norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 8, 0, "gelu", batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])

    def function(x, padding):
        return layer(x, src_key_padding_mask=padding), *layer.self_attn(x, x, x)

    expected = function(x, padding)
    layer.to(place)
    way = torch.compile(function, backend="anycl") if place == "cpu" else function
    torch.testing.assert_close([y.cpu() for y in way(x.to(place), padding.to(place))], expected)
