"""Tensors on the device behave as on CUDA. Most tests run the same code on the host for the answer."""

import copy
import io
import logging
import pickle

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

import anycl


def on_host(values):
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), values)


def assert_as_on_host(program, device="anycl", **tolerances):
    results = []
    for where in (device, "cpu"):
        torch.manual_seed(0)
        results.append(on_host(program(where)))
    torch.testing.assert_close(*results, **tolerances)


def small_network():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def test_writes_reach_every_view():
    def program(device):
        x = torch.arange(24.0, device=device).reshape(2, 3, 4)
        row, turned, before = x[1], x.permute(2, 0, 1), x + 0
        row[:, ::2] *= -1
        turned[1].add_(x[:, :, 0].clone())
        x.view(-1)[5:9].zero_()
        x[0].diagonal().fill_(7)
        x[x > 20] = 0.5
        return x, row, turned, before, x.view(torch.int32), turned.stride(), row.storage_offset()

    assert_as_on_host(program)


def test_a_convolutions_result_has_the_strides_that_it_shows():
    def program(device):
        y = nn.Conv2d(2, 3, 2).to(device)(torch.randn(2, 2, 4, 5).to(device)).detach()
        y.view(-1)[::7] = 1
        y[:, 1].mul_(2)
        return y, y.as_strided((5, 3), (4, 2), 1), y.contiguous(memory_format=torch.channels_last)

    assert_as_on_host(program)


def test_a_copy_does_not_follow_its_source():
    host = torch.ones(3)
    x = host.to("anycl")
    host += 1
    x.cpu().add_(1)
    x.clone().add_(1)
    assert x.tolist() == [1, 1, 1]


def test_tensors_grow():
    def program(device):
        x = torch.arange(4.0, device=device)
        x.resize_(8)[4:] = 3
        return x, torch.add(x, 1, out=torch.empty(0, device=device))

    assert_as_on_host(program)


def test_a_chain_of_operators_is_one_launch(real_device):
    x = torch.randn(1000).to("anycl")
    torch.anycl.synchronize()
    before = real_device.stats().launches
    y = (x * 2 + 1).tanh().sub_(x).abs().cpu()
    assert real_device.stats().launches - before == 1
    torch.testing.assert_close(y, (x.cpu().mul(2).add(1).tanh() - x.cpu()).abs())


def test_autograd_notices_a_write_to_what_it_saved():
    y = torch.ones(3, device="anycl", requires_grad=True).exp()
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autograd_notices_a_step_between_the_two_passes():
    weight = nn.Parameter(torch.ones(3, device="anycl"))
    (loss := weight.square().sum()).backward(retain_graph=True)
    torch.optim.SGD([weight], 0.1).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode():
        inside = torch.ones(2, device="anycl") + 1
    outside = torch.ones(2, device="anycl") + inside
    assert (inside.is_inference(), outside.is_inference(), outside.tolist()) == (True, False, [3, 3])


def test_an_optimizers_tensors_share_launches(real_device):
    weights = [nn.Parameter(torch.ones(size + 1).to("anycl")) for size in range(30)]
    optimizer = torch.optim.AdamW(weights)
    for weight in weights:
        weight.grad = torch.ones(weight.shape).to("anycl")
    for _ in range(2):
        before = real_device.stats().launches
        optimizer.step()
    assert real_device.stats().launches - before < len(weights)
    assert weights[-1].tolist() == pytest.approx([0.99798] * 30, abs=1e-5)


def test_gradients_of_gradients():
    def program(device):
        module, x = small_network().to(device), torch.randn(5, 4).to(device).requires_grad_()
        (slope,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return x.grad, module[0].weight.grad

    assert_as_on_host(program)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grids_gradient_exactly_on_pixels(padding, second):
    def program(device):
        places = torch.arange(-8, 9) / 2
        grid = torch.cartesian_prod(places, places)[None, None].to(device).requires_grad_()
        y = nn.functional.grid_sample(torch.randn(1, 2, 5, 5).to(device), grid, "bilinear", padding, True)
        return y, torch.autograd.grad(y.sum(), grid)

    assert_as_on_host(program, second)


def test_weight_norm(second):
    def program(device):
        layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)).to(device)
        layer(torch.randn(2, 2, 4).to(device)).sin().sum().backward()
        return [x.grad for x in layer.parameters()]

    assert_as_on_host(program, second)


OPTIMIZERS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
    "AdamW": {"amsgrad": True},
    "Adam": {"foreach": False},
    "Adam, fused": {"fused": True, "amsgrad": True, "weight_decay": 0.1, "maximize": True},
    "AdamW, fused": {"fused": True, "lr": torch.tensor(0.01)},
    "SGD, fused": {"fused": True, "lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01},
    "RMSprop": {"centered": True},
    "Adagrad": {},
    "LBFGS": {"max_iter": 2, "lr": 0.1},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name, second):
    def program(device):
        module, x = small_network().to(device), torch.randn(5, 4).to(device)
        optimizer = getattr(torch.optim, name.removesuffix(", fused"))(
            module.parameters(), **OPTIMIZERS[name]
        )

        def loss():
            optimizer.zero_grad()
            (value := module(x).square().mean()).backward()
            if name != "LBFGS":  # which diverges on gradients that are not the loss's own
                nn.utils.clip_grad_norm_(module.parameters(), 0.5)
            return value

        return [optimizer.step(loss) for _ in range(3)], module.state_dict()

    assert_as_on_host(program, "anycl" if name in ("SGD", "AdamW") else second, rtol=1e-4, atol=1e-5)


def test_a_loop_with_a_schedule_stops_building():
    module, x = small_network().to("anycl"), torch.randn(5, 4).to("anycl")
    optimizer, builds = torch.optim.AdamW(module.parameters()), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    for _ in range(7):
        optimizer.zero_grad()
        module(x).square().mean().backward()
        optimizer.step()
        schedule.step()
        builds.append(anycl.get_device().stats().builds)
    assert builds[3] == builds[-1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    module, x = small_network().to("anycl"), torch.randn(5, 4).to("anycl")
    with torch.autocast("anycl", dtype):
        y = module(x)
        assert (y.dtype, y.softmax(1).dtype, y.sum().dtype) == (dtype, torch.float32, torch.float32)
        assert y.sum(dtype=torch.float16).dtype == torch.float16
        assert torch.cat([y, x], 1).dtype == torch.float32
    y.sum().backward()
    assert module[0].weight.grad.dtype == torch.float32
    torch.testing.assert_close(y.float().cpu(), module(x).cpu(), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_a_step_that_overflows(fused):
    weight = nn.Parameter(torch.ones(2, device="anycl"))
    optimizer, scaler = (
        torch.optim.SGD([weight], 0.25, fused=fused),
        torch.amp.GradScaler("anycl", init_scale=4),
    )
    for factor in (torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.75, 0.75], 2)


def test_seeds_and_states_repeat_draws():
    def draw(**options):
        return torch.randn(50, device="anycl", **options).tolist()

    torch.manual_seed(3)
    first, state, following = draw(), torch.anycl.get_rng_state(), draw()
    torch.manual_seed(3)
    assert draw() == first != following
    torch.anycl.set_rng_state(state)
    assert draw() == following
    assert draw(generator=torch.Generator().manual_seed(1)) == draw(
        generator=torch.Generator().manual_seed(1)
    )


DRAWS = {
    "normal": (lambda x: x.normal_(2, 3), 2, 3),
    "uniform": (lambda x: x.uniform_(1, 3), 2, 3**-0.5),
    "bernoulli": (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.5),
    "randint": (lambda x: torch.randint_like(x, 2, 5), 3, (2 / 3) ** 0.5),
    "dropout": (lambda x: nn.functional.dropout(x, 0.2), 1, 0.5),
    "multinomial": (lambda x: x.new_tensor([4, 0, 1]).multinomial(len(x), True), 0.4, 0.8),
    "beta": (lambda x: torch.distributions.Beta(2 * x, 3 * x).sample(), 0.4, 0.2),
    "geometric": (lambda x: x.geometric_(0.5), 2, 2**0.5),
    "log_normal": (lambda x: x.log_normal_(1, 0.5).log(), 1, 0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distributions(name, second):
    draw, mean, deviation = DRAWS[name]
    values = draw(torch.ones(40_000, device=second)).cpu().float()
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


def test_a_checkpoint_repeats_its_dropout():
    from torch.utils.checkpoint import checkpoint

    x = torch.ones(64, device="anycl", requires_grad=True)
    y = checkpoint(nn.Dropout(0.5), x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("again", [through_a_file, copy.deepcopy])
def test_saving_keeps_values_devices_and_sharing(again):
    x = torch.arange(6.0, device="anycl") + 1
    whole, part, flags, halves = again([x, x[2:4], x > 3, x.bfloat16()])
    part.zero_()
    assert whole.device == x.device
    assert (whole.tolist(), flags.sum(), halves.tolist()) == ([1, 2, 0, 0, 5, 6], 3, x.tolist())


def test_files_move_between_devices():
    x = torch.randn(2, 3)
    assert torch.equal(through_a_file(x.to("anycl"), map_location="cpu"), x)
    assert torch.equal(through_a_file(x, map_location="anycl"), x.to("anycl"))
    assert torch.equal(pickle.loads(pickle.dumps(x.to("anycl"))), x.to("anycl"))


def test_printing():
    x = torch.tensor([1.5, -2.0], device="anycl", requires_grad=True)
    assert repr(x) == "tensor([ 1.5000, -2.0000], device='anycl:0', requires_grad=True)"
    assert f"{x[0]:.2f}" == "1.50"


def test_moving_keeps_ties():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    assert len(list(module.to("anycl").parameters())) == len(list(module.cpu().parameters())) == 3


def test_a_second_device(second):
    x = torch.ones(2, device="anycl", requires_grad=True)
    y = x.to(second) * 3
    y.sum().backward()
    assert (str(y.device), str(x.grad.device), x.grad.tolist()) == (second, "anycl:0", [3, 3])
    for other in (y, torch.ones(2)):
        with pytest.raises(RuntimeError, match="same device"):
            x + other
    with pytest.raises(anycl.DeviceError, match="there is no anycl:99"):
        x.to("anycl:99")


def test_a_loader_that_pins_memory():
    loader = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2, pin_memory=True, num_workers=1)
    assert [batch.to("anycl", non_blocking=True).tolist() for batch in loader] == [[0, 1], [2, 3]]


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(IndexError):
        nn.Embedding(3, 2).to("anycl")(torch.tensor([1, -1], device="anycl")).cpu()


def test_drawing_by_bad_weights_is_an_error(second):
    with pytest.raises(RuntimeError, match="probability tensor"):
        torch.tensor([torch.nan, 1], device=second).multinomial(1)


def test_an_embedding_with_a_largest_norm(second):
    def program(device):
        layer = nn.Embedding(4, 3, max_norm=1).to(device)
        return layer(torch.tensor([[1, 2], [2, 0]], device=device)), layer.weight

    assert_as_on_host(program, second)


def test_a_missing_operator_is_named_or_runs_on_the_host(monkeypatch, caplog):
    x, device = torch.randn(3, 3), anycl.get_device()
    with pytest.raises(NotImplementedError, match=r"aten\.geqrf"):
        torch.geqrf(x.to("anycl"))
    monkeypatch.setenv("ANYCL_TORCH_HOST_FALLBACK", "1")
    before = device.stats().host_steps
    with caplog.at_level(logging.WARNING):
        results = [torch.geqrf(x.to("anycl"))[0] for _ in range(2)]
    assert (device.stats().host_steps - before, caplog.text.count("geqrf")) == (2, 1)
    assert torch.equal(results[1], torch.geqrf(x)[0].to("anycl"))
