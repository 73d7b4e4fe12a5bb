"""A timm model's classifier: taken out of the model, and put back with the weights of any linear map."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from timm.layers import ClassifierHead
from timm.models.metaformer import MlpHead
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mdlt_timm.errors import UserError

LAST_LAYER = {ClassifierHead: "fc", MlpHead: "fc2"}  # of heads whose pooling or hidden layer belongs to the features


@dataclass
class Branch:
    """The logits are a weighted sum of module(features[start:stop]) over the branches."""

    module: nn.Module
    start: int = 0
    stop: int | None = None


class Classifier:
    """Making one leaves `model` giving its features."""

    def __init__(self, model: Any, image: Tensor) -> None:
        names = {module: name for name, module in model.named_modules()}
        self.branches = {names[branch.module]: branch for branch in _branches(model)}
        self.auxiliary = {name: model.get_submodule(name) for name in _auxiliary(model, list(self.branches))}
        self.classes, self.image = model.num_classes, image
        for name in self.auxiliary:
            _replace(model, name, None)
        self.shares = self._shares(model)
        for name in self.branches:
            _replace(model, name, nn.Identity())
        model.num_classes = 0  # how some tell that they have no classifier

    @torch.no_grad()
    def _shares(self, model: Any) -> list[float]:
        """How much each branch counts. Of as many images as branches, each answers 1 to its own and 0 to the others."""
        if len(self.branches) == 1:
            return [1.0]

        def answer(row: int, _module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            return torch.zeros_like(output).index_fill_(0, torch.tensor(row), 1)

        with ExitStack() as hooks:
            for row, name in enumerate(self.branches):
                hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(answer, row)))
            return model(self.image.repeat(len(self.branches), 1, 1, 1))[:, 0].tolist()

    @torch.no_grad()
    def folded(self, width: int) -> dict[str, Tensor]:
        """Its weight [C, F] and bias [C], read off what it does to zero and to each unit vector."""
        if any(weight.any() for module in self.auxiliary.values() for weight in module.parameters()):
            raise UserError("this model's logits are not one linear map of its features. Give a model made by mdlt.")
        points = torch.cat([torch.zeros(1, width), torch.eye(width)]).double()
        outputs = []
        for share, branch in zip(self.shares, copy.deepcopy(self.branches).values(), strict=True):
            inputs = points[:, branch.start : branch.stop]
            if any(isinstance(layer, nn.Conv2d) for layer in branch.module.modules()):
                inputs = inputs[..., None, None]
            outputs.append(share * branch.module.eval().double()(inputs).flatten(1))
        logits = torch.stack(outputs).sum(0)
        return {"weight": (logits[1:] - logits[0]).T.float().contiguous(), "bias": logits[0].float()}

    @torch.no_grad()
    def put_back(self, model: Any, weight: Tensor, bias: Tensor) -> None:
        """Into a copy of the model that it came from, so that logits = weight·features + bias."""
        branches = copy.deepcopy(self.branches)
        for name, branch in branches.items():
            _replace(model, name, branch.module.eval())
        for name, module in copy.deepcopy(self.auxiliary).items():
            for parameter in module.parameters():
                parameter.zero_()
            _replace(model, name, module)
        model.num_classes = self.classes
        shares = self._shares(model)  # anew, as they may be weights of the model
        for branch in branches.values():
            together = sum(x for x, other in zip(shares, branches.values(), strict=True) if other.start == branch.start)
            _set(branch.module, weight[:, branch.start : branch.stop] / together, bias / sum(shares))


def _set(module: nn.Module, weight: Tensor, bias: Tensor) -> None:
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):  # LeViT's classifier starts with one
            layer.reset_parameters()
            assert layer.running_var is not None
            layer.running_var.fill_(1 - layer.eps)
        elif isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.numel() == weight.numel():
            layer.weight.copy_(weight.reshape_as(layer.weight))
            if layer.bias is not None:
                layer.bias.copy_(bias)


def _branches(model: Any) -> Iterator[Branch]:
    found = model.get_classifier()
    for module in found if isinstance(found, tuple) else (found,):  # distilled models have two
        if isinstance(module, nn.ModuleList):  # each layer reads a stretch of the features, as in CrossViT
            edges = accumulate((cast(nn.Linear, layer).in_features for layer in module), initial=0)
            yield from (Branch(layer, *stretch) for layer, stretch in zip(module, pairwise(edges), strict=True))
        else:
            yield Branch(getattr(module, LAST_LAYER[type(module)]) if type(module) in LAST_LAYER else module)


def _auxiliary(model: Any, branches: list[str]) -> list[str]:
    """Further classifiers, which read something else than the features, as VOLO's does the tokens. They stay silent."""
    stated = model.pretrained_cfg.get("classifier") or ()
    layers, inside = dict(model.named_modules()), tuple(f"{name}." for name in branches)
    return [
        name
        for name in ([] if isinstance(stated, str) else stated)
        if isinstance(layers.get(name), nn.Linear) and not f"{name}.".startswith(inside)
    ]


def _replace(model: nn.Module, name: str, module: nn.Module | None) -> None:
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, module)
