"""Libraries that choose a device themselves find this one, by way of `torch.accelerator`."""

import gc

import pytest
import torch

import anycl
from tests.conftest import needed

MEGABYTE = 1 << 20
TOKENS = torch.randint(50, (16, 8), generator=torch.Generator().manual_seed(0))


def test_the_accelerator_counts_memory_and_gives_it_back(real_device):
    accelerator = torch.accelerator
    gc.collect()  # or the tensors of earlier tests might go at any point
    accelerator.synchronize()
    accelerator.reset_peak_memory_stats()
    allocated, reserved = accelerator.memory_allocated(), accelerator.memory_reserved()
    x = torch.arange(MEGABYTE, dtype=torch.int32, device="anycl")
    accelerator.synchronize()
    assert accelerator.memory_allocated() >= allocated + 4 * MEGABYTE
    free, total = accelerator.get_memory_info()
    assert (total, total - free) == (real_device.capabilities.global_memory, accelerator.memory_allocated())
    del x
    accelerator.empty_cache()
    accelerator.empty_host_cache()
    assert accelerator.memory_reserved() < reserved + MEGABYTE
    assert accelerator.max_memory_allocated() >= reserved + 4 * MEGABYTE
    accelerator.reset_peak_memory_stats()
    assert accelerator.max_memory_allocated() < reserved + MEGABYTE


def test_a_model_is_not_spread_onto_the_hosts_devices(real_device):
    with pytest.raises(anycl.DeviceError, match="NumPy has no memory of its own"):
        torch.accelerator.get_memory_info(torch.accelerator.device_count() - 1)


@pytest.fixture
def transformers():
    needed("accelerate")
    return needed("transformers")


def small_llama(transformers):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))


def test_transformers_loads_a_model_onto_the_device(transformers, tmp_path):
    (host := small_llama(transformers)).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="auto")
    assert model.device == torch.device("anycl:0")
    torch.testing.assert_close(model(TOKENS.to("anycl")).logits.cpu(), host(TOKENS).logits)


def test_transformers_trainer_trains_and_resumes_as_on_the_host(transformers, tmp_path, monkeypatch):
    def trained(folder, checkpoint=None):
        steps = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 4}
        arguments = transformers.TrainingArguments(tmp_path / folder, optim="sgd", learning_rate=1, **steps)
        model, examples = small_llama(transformers), [{"input_ids": row, "labels": row} for row in TOKENS]
        transformers.Trainer(model, arguments, train_dataset=examples).train(checkpoint)
        return model

    models = [trained("whole"), trained("resumed", str(tmp_path / "whole" / "checkpoint-2"))]
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu")
    host = trained("host")
    assert [model.device.type for model in (*models, host)] == ["anycl", "anycl", "cpu"]
    for model in models:
        torch.testing.assert_close(model.state_dict(), host.state_dict(), check_device=False)
