import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from mdlt_timm.config.schema import Augment
from mdlt_timm.data.loading import augment
from mdlt_timm.runtime import rng

PLAIN = torch.zeros(3, 1, 1), torch.ones(3, 1, 1)


def keys(count, seed=0):
    return rng.derive(rng.key(seed), np.arange(count))


def photo(size=24):
    coarse = np.random.default_rng(1).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("shape", [(227, 227), (300, 200), (400, 100), (90, 333)])
def test_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    image = Image.new("RGB", shape)
    theirs = np.array([transforms.RandomResizedCrop.get_params(image, [0.7, 1], [3 / 4, 4 / 3]) for _ in range(2000)])
    boxes = [augment.crop_box(*shape, 0.7, u) for u in augment.geometry_draws(keys(2000))]
    ours = np.array([(top, left, bottom - top, right - left) for left, top, right, bottom in boxes])
    for column in range(4):
        assert ks_2samp(ours[:, column], theirs[:, column]).pvalue > 0.001


def test_each_images_colour_steps_equal_torchvisions_in_the_drawn_order():
    images = torch.rand(60, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images[:, :, 0, :3] = torch.eye(3)  # pure colours, grey and black are the corners of the hue formula
    images[:, :, 1, 0], images[:, :, 1, 1] = 0.5, 0
    order, amounts, grey = augment.colour_draws(keys(60), Augment(jitter=0.4, greyscale=0.3))
    steps = functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation
    steps += (functional.adjust_hue,)
    for row, ours in enumerate(augment.recolour(images.clone(), order, amounts, grey)):
        expected = images[row]
        for step in order[row]:
            expected = steps[step](expected, amounts[row, step])
        expected = functional.rgb_to_grayscale(expected, 3) if grey[row] else expected
        torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)


def test_the_whole_pipeline_is_distributed_as_torchvisions():
    torch.manual_seed(0)
    image, settings, count = photo(), Augment(), 1500
    pipeline = transforms.Compose(
        [
            transforms.RandomResizedCrop(16, scale=(0.7, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(0.1),
        ]
    )
    theirs = torch.stack([pipeline(image) for _ in range(count)])

    def ours(settings):
        framed = [np.asarray(augment.reframed(image, 16, settings, u)) for u in augment.geometry_draws(keys(count))]
        return augment.to_input(torch.from_numpy(np.stack(framed)), keys(count), settings, *PLAIN)

    def summaries(x):
        chroma = (x.amax(1) - x.amin(1)).mean((1, 2))
        lopsided = x[..., :8].mean((1, 2, 3)) - x[..., 8:].mean((1, 2, 3))
        return [*x.mean((2, 3)).T, x.std((1, 2, 3)), chroma.round(decimals=3), lopsided, x[:, 0, 2, 2]]

    def least_p(settings):
        return min(ks_2samp(a, b).pvalue for a, b in zip(summaries(ours(settings)), summaries(theirs), strict=True))

    assert least_p(settings) > 0.001
    for other in (Augment(jitter=0.2), Augment(flip=0.25), Augment(greyscale=0.25), Augment(outline=0.3)):
        assert least_p(other) < 0.001  # so the comparison can tell


@pytest.mark.parametrize("settings", [Augment(), Augment(outline=0.5, random_filter=0.5)])
def test_an_images_augmentation_depends_on_its_key_alone(settings):
    pixels = torch.from_numpy(np.stack([np.asarray(photo())] * 12))
    whole = augment.to_input(pixels, keys(12), settings, *PLAIN)
    torch.testing.assert_close(augment.to_input(pixels[4:], keys(12)[4:], settings, *PLAIN), whole[4:])
    assert not torch.allclose(whole[4], whole[5])
    assert whole.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(augment.to_input(pixels, None, settings, *PLAIN), pixels.permute(0, 3, 1, 2) / 255)


def test_an_outline_is_black_along_an_edge_and_white_elsewhere():
    images = torch.full((2, 3, 32, 32), 0.8)
    images[0, :, :, :16] = 0.2
    expected = torch.ones(2, 3, 32, 32)
    expected[0, :, :, 15] = 0
    assert torch.equal(augment.outline(images, rng.uniform(keys(2), 2)), expected)


def test_a_random_filter_is_each_images_own_convolution():
    images, u = torch.rand(4, 3, 9, 9, generator=torch.Generator().manual_seed(0)), rng.uniform(keys(4), 82)
    for image, drawn, ours in zip(images, torch.tensor(u).float(), augment.random_filter(images, u), strict=True):
        convolution = torch.nn.Conv2d(3, 3, 3, padding=1, padding_mode="replicate", bias=False)
        convolution.weight.data = (2 * drawn[:81] - 1).view(3, 3, 3, 3) / 3
        torch.testing.assert_close(ours, image.lerp(convolution(image - 0.5) + 0.5, drawn[81].sqrt()))


def test_each_style_takes_its_share_of_the_images():
    images = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0)).expand(2000, -1, -1, -1)
    styled = augment.restyle(images.clone(), keys(2000), Augment(outline=0.2, random_filter=0.5))
    assert (styled[:, 0] == styled[:, 1]).flatten(1).all(1).float().mean() == pytest.approx(0.2, abs=0.03)
    assert (styled == images).flatten(1).all(1).float().mean() == pytest.approx(0.8 * 0.5, abs=0.03)
