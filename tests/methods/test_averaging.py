import pytest
import torch
from torch.testing import assert_close

from tests.methods.toy import Toy


def test_ema_is_the_normalised_geometric_mean_of_all_steps_and_leaves_training_alone():
    toy, plain, history = Toy("erm", settings={"average": {"name": "ema", "decay": 0.8}}), Toy("erm"), []
    for step in range(6):
        toy.step(step)
        plain.step(step)
        history.append(torch.cat([weight.detach().flatten() for weight in toy.parameters()]))
        shares = 0.8 ** torch.arange(step, -1, -1)
        with toy.engine.candidate():
            averaged = torch.cat([weight.flatten() for weight in toy.parameters()])
        assert_close(averaged, shares @ torch.stack(history) / shares.sum())
    assert_close(toy.parameters(), plain.parameters(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["ema", "swad"])
def test_channels_last_weights_keep_their_values(name):
    average = Toy("erm", settings={"average": name}).engine.average
    weights = [torch.rand(3), torch.rand(4, 3, 2, 2).to(memory_format=torch.channels_last), torch.rand(2, 5)]
    average.start(weights)
    average.add(weights, 0)
    average.observe(lambda: 1.0)
    assert_close(average.candidate(weights), weights)


def valley(losses, settle, patience, tolerance):
    """The segments that SWAD averages, given the loss after each."""
    starts = [i for i in range(len(losses) - settle + 1) if losses[i] == min(losses[i : i + settle])]
    if not starts:
        return [len(losses) - 1]
    first = starts[0]
    last, threshold = first + settle - 1, tolerance * sum(losses[first : first + settle]) / settle
    for i in range(first + settle, len(losses)):
        if i - last <= patience and losses[i] <= threshold:
            last = i
    return list(range(first, last + 1))


@pytest.mark.parametrize(
    ("losses", "settle", "expected"),
    [
        ([5, 4, 3, 2, 1], 3, [4]),
        ([5, 3, 1, 1.1, 1.2, 1.0, 1.3], 3, [2, 3, 4, 5, 6]),
        ([5, 1, 1, 1, 9, 1, 9], 3, [1, 2, 3, 4, 5]),  # one bad segment is forgiven
        ([5, 1, 1, 1, 9, 9, 1, 1], 3, [1, 2, 3]),  # two end the valley for good
        ([2, 1, 9, 9, 1], 1, [0, 1]),
    ],
)
def test_swad_averages_every_step_of_the_valley(losses, settle, expected):
    average = Toy("erm", settings={"average": {"name": "swad", "settle": settle, "patience": 2}}).engine.average
    torch.manual_seed(0)
    segments = [torch.rand(1 + number % 3, 5) for number in range(len(losses))]
    average.start([torch.zeros(5)])
    for number, (segment, loss) in enumerate(zip(segments, losses, strict=True)):
        for weights in segment:
            average.add([weights], 0)
        average.observe(lambda loss=loss: loss)
        chosen = valley(losses[: number + 1], settle, 2, 1.3)
        assert_close(average.candidate([weights])[0], torch.cat([segments[i] for i in chosen]).mean(0))
    assert chosen == expected
