"""Classifiers that are more than one layer on the features."""

import copy

import pytest
import timm
import torch

from mdlt_timm.errors import UserError
from mdlt_timm.models.backbone import Backbone

# By timm's own classes where its named models fix the sizes.
MODELS = {
    "crossvit": lambda: timm.create_model(
        "crossvit_tiny_240", num_classes=5, img_size=48, embed_dim=[12, 24], depth=[[1, 1, 0]]
    ),
    "sequencer": lambda: timm.create_model(
        "sequencer2d_s", num_classes=5, layers=[1] * 4, embed_dims=[8] * 4, hidden_sizes=[4] * 4
    ),
    "efficientvim": lambda: timm.create_model("efficientvim_m1_dist", num_classes=5, depths=(1, 1, 1)),
    "volo": lambda: timm.models.volo._create_volo(
        "volo_d1_224", num_classes=5, img_size=48, layers=(1,) * 4, embed_dims=(8, 16, 16, 16), num_heads=(2,) * 4
    ),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_any_linear_map_of_timms_features_goes_in_and_comes_out(name):
    torch.manual_seed(0)
    original, images = MODELS[name]().eval(), torch.rand(3, 3, 48, 48)
    backbone = Backbone(copy.deepcopy(original), 48)
    features = original.forward_head(original.forward_features(images), pre_logits=True)
    torch.testing.assert_close(backbone(images), features)

    for parameter in backbone.parameters():  # as a checkpoint would, the weights of a blend of classifiers included
        parameter.add_(torch.randn_like(parameter), alpha=0.02)
    weight, bias = torch.randn(5, backbone.width), torch.randn(5)
    original.load_state_dict(backbone.plain(weight, bias).state_dict())
    torch.testing.assert_close(original(images), backbone(images) @ weight.T + bias, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(Backbone(original, 48).own_head(), {"weight": weight, "bias": bias})


def test_a_classifier_of_tokens_is_never_passed_over_in_someone_elses_model():
    with pytest.raises(UserError, match="not one linear map"):
        Backbone(MODELS["volo"](), 48).own_head()


@torch.no_grad()
def test_the_hidden_layer_of_a_head_stays_with_the_features():
    original, images = timm.models.MetaFormer(num_classes=5, depths=[1], dims=[8]).eval(), torch.rand(3, 3, 16, 16)
    original.pretrained_cfg = timm.get_pretrained_cfg("caformer_s18").to_dict()
    backbone = Backbone(copy.deepcopy(original), 16)
    assert backbone.width == 32
    torch.testing.assert_close(backbone.plain(**backbone.own_head())(images), original(images))
