"""Low-rank adapters, through peft, that train however a model uses its layers."""

import copy
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from torch import Tensor, nn

from mdlt_timm.config.schema import LoRA
from mdlt_timm.errors import UserError, listing

NAME = "default"


def _adapted_weight(layer: Any) -> Tensor:
    """Some models never call a layer, and read its weight instead. peft would hand them the frozen one."""
    return layer.base_layer.weight if layer.merged else layer.base_layer.weight + layer.get_delta_weight(NAME)


class Linear(lora.Linear):
    weight = property(_adapted_weight)


class Conv2d(lora.Conv2d):
    weight = property(_adapted_weight)


class Adapters:
    """Making them changes `model` in place, and freezes all else in it."""

    def __init__(self, model: nn.Module, settings: LoRA) -> None:
        layers = dict(model.named_modules())
        targets = [name for name, layer in layers.items() if type(layer) is nn.Linear]
        targets = targets or [name for name, layer in layers.items() if type(layer) is nn.Conv2d and layer.groups == 1]
        if not targets:
            raise UserError("this model has no plain linear or convolution layer for LoRA. Remove model.lora.")
        exactly = "|".join(map(re.escape, targets))  # of a list, "conv1" would also name every block's "conv1"
        config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=exactly)
        self.model = inject_adapter_in_model(config, model, NAME)
        self.layers: dict[str, Any] = {name: model.get_submodule(name) for name in targets}
        for layer in self.layers.values():
            layer.__class__ = Linear if isinstance(layer, lora.Linear) else Conv2d

    def check(self, unused: Callable[[list[nn.Parameter]], list[nn.Parameter]]) -> None:
        """Refuse an adapter that doesn't train though its layer counts. `unused` picks those with no gradient."""
        idle = {
            layer.base_layer.weight: name
            for name, layer in self.layers.items()
            if not layer.lora_B[NAME].weight.requires_grad
        }
        if not idle:
            return
        spare = set(unused([weight.requires_grad_() for weight in idle]))
        for weight in idle:
            weight.requires_grad_(False)
        if bypassed := [name for weight, name in idle.items() if weight not in spare]:
            raise UserError(f"this model goes round LoRA's adapters in {listing(bypassed, 3)}. Remove model.lora.")

    def continue_from(self, saved: dict[str, Tensor], forward: Callable[[], object]) -> None:
        """Release 0.1 kept the adapters of layers that are never called out of the optimizer. Its runs go on that way.

        They are known by their `saved` weights: those adapters are all still zero, and others are not.
        """
        called: set[nn.Module] = set()
        with ExitStack() as hooks:
            for layer in self.layers.values():
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.add(layer)))
            forward()
        moved = {name for name in self.layers if saved[f"{name}.lora_B.{NAME}.weight"].any()}
        uncalled = {name for name, layer in self.layers.items() if layer not in called}
        if moved and not moved & uncalled:
            for name in uncalled:
                self.layers.pop(name).requires_grad_(False)

    def merged(self) -> Any:
        """A copy of the model, with the adapters added to its weights."""
        model = copy.deepcopy(self.model)
        for name, layer in list(model.named_modules()):  # peft's own loop takes DLA, with its `base_layer`, for one
            if isinstance(layer, Linear | Conv2d):
                layer.merge()
                model.set_submodule(name, layer.get_base_layer())
        return model
