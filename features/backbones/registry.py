"""What a family of backbones must say about itself, and the search for families in this folder."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from fusion.data.errors import FusionError
from fusion.features.backbones.settings import EncoderSettings

if TYPE_CHECKING:
    from torch import Tensor

    from fusion.features.backbones.backbone import Backbone
    from fusion.features.backbones.networks.encoder import Encoder

type Config = Mapping[str, Any]
type State = dict[str, Tensor]

FEWEST_EPOCHS = 2

_REGISTERED: dict[str, Family] = {}


@dataclass(frozen=True)
class Tuning:
    """What ``finetune --model MODEL`` trains: the weights to ``start`` from, for how long and how fast.

    ``from_probe`` fits the head to frozen embeddings first. A large sample gets fewer ``epochs``, so that no more than
    about ``most_shown`` images are shown.
    """

    model: str
    start: str | None
    epochs: int
    learning_rate: float
    from_probe: bool = False
    batch_size: int = 16
    most_shown: int | None = None

    def epochs_for(self, galaxies: int) -> int:
        """Return the most epochs for a training set of this size."""
        enough = round(self.most_shown / galaxies) if self.most_shown else self.epochs
        return min(self.epochs, max(FEWEST_EPOCHS, enough))


class Family:
    """A kind of network. Subclassing this in any module of this folder registers it.

    A family gives its ``name``, `recognises`, `settings` and `build`. The rest is optional.
    """

    name: str
    # What a paper calls it. See `words`.
    described = "an image network"
    # A general family is asked last whether it recognises a model.
    general = False
    # What it reads besides config.json and the weights.
    extra_files: tuple[str, ...] = ()
    # A folder of weights that comes with the package, and goes by the family's name.
    shipped: Path | None = None
    # Models that saw no galaxy's label: how their names start, and digests that tell copies in any folder.
    everyday_names: tuple[str, ...] = ()
    everyday_digests: tuple[str, ...] = ()
    # The commit to download, by repository, so that a change to the main branch changes no result.
    revisions: ClassVar[Mapping[str, str]] = {}
    # What a paper should say of any galaxies that they saw without labels.
    pretraining = ""
    # Whether its encoders implement `Encoder.quantised`.
    int8 = False

    def __init_subclass__(cls) -> None:
        _REGISTERED[cls.name] = cls()

    def words(self, name: str) -> str:
        """Name a network for a paper, citing any work of the report's ``references.bib`` as ``[@key]``.

        ``name`` is that of the published weights, or their folder, or "" if the network was trained from scratch.
        """
        return f"{self.described} with the weights “{Path(name).name}”" if name else self.described

    def recognises(self, config: Config) -> bool:
        """Tell whether a published ``config.json`` is of this family."""
        return False

    def settings(self, backbone: Backbone, pooling: str) -> EncoderSettings:
        """Return how published weights are read."""
        raise NotImplementedError

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        """Build an encoder whose network has the weights in ``state``, or random ones."""
        raise NotImplementedError

    def build_published(self, backbone: Backbone, settings: EncoderSettings) -> Encoder:
        """Build an encoder from weights as their publisher stored them."""
        return self.build(backbone.config, settings, backbone.read_weights())

    def repository(self, name: str) -> str | None:
        """Return the Hugging Face repository that a short name stands for, if it is of this family."""
        return None

    def read_config(self, config: Config, folder: Path) -> Config:
        """Return all that `build` needs to know of a published model, from its ``config.json`` and `extra_files`."""
        return config

    def tokens(self, settings: EncoderSettings) -> int:
        """Return about how many tokens or cells a frame makes, which sets the size of a batch."""
        return max(1, settings.size**2 // 32**2)

    def tuning(self, method: str) -> Tuning | None:
        """Return how `finetune` trains this family, if it can."""
        return None

    def tuning_settings(self, start: Backbone | None) -> EncoderSettings:
        """Return the settings to train through, where the user chose no pooling."""
        assert start
        return start.settings_for(None)

    def unfreeze(self, network: Any, method: str, blocks: int) -> None:
        """Choose the weights that `finetune` trains. Left alone, all do."""

    def grey_config(self, architecture: str, size: int, start: Backbone | None) -> dict[str, Any]:
        """Describe a network for one grey channel, as a study needs: that of ``start``, or else ``architecture``."""
        raise FusionError(f"backbone {start and start.name} cannot take grey images, which a study needs.")


def families() -> dict[str, Family]:
    """Return every family by name, the general ones last."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return dict(sorted(_REGISTERED.items(), key=lambda item: (item[1].general, item[0])))


def family_of(config: Config, where: object) -> Family:
    """Return the family that recognises a configuration. ``where`` names the model if none does."""
    for family in families().values():
        if family.recognises(config):
            return family
    raise FusionError(
        f"backbone {where} is not an image encoder of a known family ({', '.join(families())}). "
        "Give one such as dinov2-small, resnet18 or google/vit-base-patch16-224."
    )
