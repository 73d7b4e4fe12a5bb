"""Every key of a recipe, with its default and range. `None` follows the data, the backbone or the hardware."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_serializer, model_validator

from mdlt_timm.config.base import PartSettings, PenaltySettings, Settings, tunable

FORMAT_VERSION = 1
MAIN_STAGE = "representation"
DEMO_DATA = "builtin:digits"


def _seconds(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|min|h|)", given.strip().lower())):
        raise ValueError("write a time as 90s, 10m or 2h")
    return float(match[1]) * units[match[2]]


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Precision = Literal["fp32", "bf16", "fp16"]
Share = Annotated[float, Field(ge=0, le=1)]
Slot = SerializeAsAny[PartSettings]

# The slots that always hold exactly one part, with the name of their default.
SLOTS = {
    "sampler": "natural",
    "transform": "unchanged",
    "head": "linear",
    "loss": "ce",
    "reducer": "mean",
    "update": "plain",
    "average": "live",
}


class Shots(Settings):
    many: int = Field(100, ge=1)  # more training images than this
    few: int = Field(20, ge=1)  # at most this many

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.few > self.many:
            raise ValueError("few must not exceed many")
        return self


class Thinning(Settings):
    ratio: float = Field(0.0, ge=0, lt=1)
    classes: int = Field(2, ge=1)


class Data(Settings):
    location: str | None = None
    holdout: list[str] = Field(default_factory=list)
    thin: Thinning = Field(default_factory=Thinning)
    # Pool the training domains' splits and validate on this share of them; needs a held-out domain to test on.
    resplit: float | None = Field(None, gt=0, lt=1)
    keep_overlap: bool = False  # score copies and group-mates of training images too, as an official split does
    shots: Shots = Field(default_factory=Shots)


class LoRA(Settings):
    rank: int = Field(8, ge=1, le=1024)
    alpha: float = Field(16.0, gt=0)


class Model(Settings):
    name: str = "resnet50.tv_in1k"
    pretrained: bool = True
    image_size: int | None = Field(None, ge=8, le=2048)
    batchnorm: Literal["frozen", "train"] = "frozen"
    lora: LoRA | None = None
    compile: Literal["none", "kernels", "graphs"] = "none"  # torch.compile for training; graphs adds CUDA graphs
    args: dict[str, Any] = Field(default_factory=dict)  # for timm.create_model


class Augment(Settings):
    crop_area: float = Field(0.7, gt=0, le=1)  # the least that a crop keeps; 1 turns cropping off
    crop_aspect: Literal["square", "image"] = "square"  # that crops are near. `image` never cuts a long object short
    flip: Share = 0.5
    jitter: float = Field(0.3, ge=0, le=0.5)
    hue: float | None = Field(None, ge=0, le=0.5)  # in place of `jitter`, for the hue alone
    greyscale: Share = 0.1
    rotate: Share = 0.0  # the share of images that are turned by a quarter, a half or three quarters
    outline: Share = 0.0  # the share of images that become line drawings
    random_filter: Share = 0.0  # the share that pass through a random convolution


class Optimizer(Settings):
    name: str = "adam"
    lr: float = tunable(5e-5, {"log10": [-5, -3.5]}, gt=0)
    highest_lr: float | None = Field(None, gt=0)  # a plan raises lr towards it, as the data is unlike the backbone's
    weight_decay: float = tunable(0.0, {"log10": [-6, -3]}, ge=0)
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] | None = None
    momentum: float = Field(0.9, ge=0, lt=1)
    layer_decay: float | None = Field(None, gt=0, le=1)
    first_layer_scale: float | None = Field(None, gt=0, le=1)  # layer decay that suits any depth; layer_decay beats it
    no_batchnorm_scale: float = Field(1.0, gt=0)  # for the rate of a backbone without it, such as a transformer
    head_lr_scale: float = Field(1.0, gt=0)


class Schedule(Settings):
    name: Literal["constant", "cosine", "tanh", "poly", "step"] = "constant"
    warmup: float = Field(0.0, ge=0, lt=1)  # as a share of the stage
    min_lr: float = Field(0.0, ge=0)
    decay_rate: float = Field(0.1, gt=0)  # step: the factor; poly: the power
    decay_every: float = Field(1 / 3, gt=0, le=1)  # step: as a share of the stage


class Stage(Settings):
    position: int = 0  # stages run by position, and in the order written where that is equal
    skip: bool = False  # a plan may set it, for a stage that is `only_if_better`
    trains: Literal["all", "head"] = "all"
    steps: int | None = Field(None, ge=1, le=100_000_000)
    epochs: float | None = Field(None, gt=0)  # passes over the smallest domain; counts where `steps` is unset
    validate_every: int | None = Field(None, ge=1)
    select: Literal["best", "last"] = "best"
    keep_head: bool = False  # go on with the classifier of the stage before
    only_if_better: bool = False  # than the stage before, on validation
    dropout: float = tunable(0.0, {"choice": [0.0, 0.1, 0.5]}, ge=0, lt=1)
    views: int = Field(2, ge=1, le=1000)  # trains: head only. Cached augmented views per image, at least
    views_per_pair: int = Field(64, ge=1, le=100_000)  # and per pair
    cache_mb: float = Field(2048.0, gt=0)
    optimizer: Optimizer = Field(default_factory=Optimizer)
    schedule: Schedule = Field(default_factory=Schedule)
    fit: Slot | None = None  # in place of steps, and of the slots below
    fit_images: int | None = Field(None, ge=1)  # of the training split, at most; the largest pairs give way first
    learns_from_val: bool = False  # the fit may use the validation images too
    sampler: Slot
    transform: Slot
    head: Slot
    loss: Slot
    reducer: Slot
    penalties: Mapping[str, SerializeAsAny[PenaltySettings]] = Field(default_factory=dict)
    update: Slot
    average: Slot

    @field_serializer("sampler")
    def _bare_name(self, sampler: PartSettings) -> Any:
        """As every run folder has it, where the name is all there is to say."""
        return sampler.model_dump() if len(type(sampler).model_fields) > 1 else sampler.name

    def parts(self) -> Iterator[tuple[str, PartSettings]]:
        """(key, settings) of every part, where key is `loss`, `penalties.boda` and so on."""
        yield from ((slot, part) for slot in ("fit", *SLOTS) if (part := getattr(self, slot)))
        yield from ((f"penalties.{name}", penalty) for name, penalty in self.penalties.items())

    def chosen(self) -> dict[str, PartSettings]:
        """The parts that do something other than their slot's default."""
        return {key: part for key, part in self.parts() if part.name != SLOTS.get(key) and not part.is_off()}

    @property
    def is_pretext(self) -> bool:
        """Whether it predicts something other than the classes."""
        return bool(self.transform._code.outputs)


class Init(Settings):
    """Take the stages up to `stage` from another run instead of training them."""

    run: str
    stage: str = MAIN_STAGE


class Runtime(Settings):
    """How a run is carried out. None of it changes the result, so it may differ when a run continues."""

    workers: int | None = Field(None, ge=0, le=256)
    activation_checkpointing: bool = False
    memory_gb: float | None = Field(None, gt=0)  # for each process; a batch that needs more is taken in pieces
    checkpoint_minutes: float = Field(10.0, ge=0, le=10)
    image_cache_gb: float = Field(8.0, ge=0)  # decoded validation images, per node
    feature_cache: bool = True  # keep the pretrained backbone's features for later runs
    cache_dir: str | None = None  # for those, and for streamed shards
    cache_gb: float | None = Field(None, gt=0)
    report: bool = True  # the analyses and report.html
    track: bool = True  # keep a W&B record
    wandb: str | None = Field(None, pattern=r"^[^/\s]+/[^/\s]+$")  # ENTITY/PROJECT: send that record online
    push: str | None = Field(None, pattern=r"^[^/\s]+/[^/\s]+$")  # USER/REPO: push the model when training ends
    public: bool = False


class Config(Settings):
    format_version: int = FORMAT_VERSION
    name: str = "custom"  # of the method, in tables
    seed: int = Field(0, ge=0)
    batch_size: int = Field(24, ge=1, le=65_536)  # per domain, over all processes
    batch_images: int | None = Field(None, ge=1, le=65_536)  # over all domains; sets a batch_size that is not given
    time_limit: Seconds | None = None  # what is not given is then planned to fit
    cpu_time_limit: Seconds | None = None  # the time_limit on a CPU, where none is given
    domains_per_batch: int = Field(8, ge=1, le=1024)
    select_on: Literal["balanced", "mean"] = "balanced"  # the validation accuracy that chooses models
    precision: Precision | None = None
    data: Data = Field(default_factory=Data)
    model: Model = Field(default_factory=Model)
    augment: Augment = Field(default_factory=Augment)
    init: Init | None = None
    stages: Mapping[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")], Stage] = Field(min_length=1)
    runtime: Runtime = Field(default_factory=Runtime)

    def running(self) -> dict[str, Any]:
        return {name: stage for name, stage in self.stages.items() if not stage.skip}
