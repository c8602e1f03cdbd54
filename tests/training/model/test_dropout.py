import pytest
import torch
import transformers
from torch.nn import functional

from training.model.devices import Machine, QuickDropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_asked_share_is_dropped_and_the_seed_decides_which(dtype):
    ones, layer = torch.ones(301, 333, dtype=dtype, requires_grad=True), torch.nn.Dropout(0.2)
    with QuickDropout():
        torch.manual_seed(0)
        first, second = layer(ones), layer(ones)
        torch.manual_seed(0)
        assert torch.equal(layer(ones), first)
        assert torch.equal(layer.eval()(ones), ones)
    assert first.unique().tolist() == pytest.approx([0, 1.25], abs=1e-4)
    assert (first == 0).float().mean().item() == pytest.approx(0.2, abs=0.005)
    assert (first + second == 0).float().mean().item() == pytest.approx(0.04, abs=0.005)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)


@pytest.mark.parametrize("kind", ["none", "bool", "added"])
@pytest.mark.parametrize("scale", [None, 0.7])
def test_attention_is_torchs_own_on_average(kind, scale):
    torch.manual_seed(0)
    inputs, visible = torch.randn(3, 1, 2, 6, 4, requires_grad=True), (torch.rand(6, 6) < 0.5) | torch.eye(6).bool()
    mask = {"none": None, "bool": visible, "added": torch.where(visible, 0, torch.finfo().min)}[kind]
    right = functional.scaled_dot_product_attention(*inputs, attn_mask=mask, scale=scale)
    with QuickDropout():
        many = inputs.expand(3, 20_000, 2, 6, 4)
        drawn = functional.scaled_dot_product_attention(*many, attn_mask=mask, scale=scale, dropout_p=0.1)
    assert not torch.equal(drawn[0], drawn[1])
    torch.testing.assert_close(drawn.mean(0, True), right, atol=0.03, rtol=0)
    gradients = [torch.autograd.grad(result.mean(0).sum(), inputs)[0] for result in (drawn, right)]
    torch.testing.assert_close(*gradients, atol=0.05, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_encoder_draws_nothing_by_torchs_slow_way(precision):
    config = transformers.BertConfig(vocab_size=9, hidden_size=128, num_hidden_layers=1, num_attention_heads=2)
    encoder, machine = transformers.BertModel(config), Machine(torch.device("cpu"), chosen_precision=precision)
    with torch.profiler.profile() as profile, machine.autocast(), machine.dropout(config.hidden_size):
        first, second = (encoder(torch.arange(9)[None]).last_hidden_state for _ in range(2))
    assert not torch.equal(first, second)
    assert not [event.name for event in profile.events() if "bernoulli" in event.name]
