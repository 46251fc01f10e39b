import pytest
import torch

from tests.zoo import WORDS


@pytest.fixture
def separate():
    """Gives each layer of a model a classifier that differs from the others'."""

    @torch.no_grad()
    def change(model):
        model.separate_classifiers()
        generator = torch.Generator().manual_seed(2)
        for weight in model.inner_classifiers.parameters():
            weight += torch.randn(weight.shape, generator=generator) * weight.std() / 3
        return model

    return change


@pytest.fixture
def texts():
    """Of 1 to 20 words."""
    generator = torch.Generator().manual_seed(3)
    draws = (torch.randint(len(WORDS) - 1, (1 + row * 7 % 20,), generator=generator) for row in range(24))
    return [" ".join(WORDS[word] for word in words) for words in draws]
