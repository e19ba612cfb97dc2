"""Find the files of a pretrained model in the local Hugging Face cache, or download them."""

from pathlib import Path

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError
from fusion.features.backbones.registry import families

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def repository(name: str) -> str:
    """Return the Hugging Face repository behind hf_hub:owner/model, owner/model, or a family's short name."""
    name = name.removeprefix("hf_hub:").removeprefix("hf-hub:")
    if name.count("/") == 1 and not name.startswith((".", "/")):
        return name
    for family in families().values():
        if "/" not in name and (repo := family.repository(name)):
            return repo
    raise FusionError(
        f"backbone {name!r} is not a folder, a short name such as dinov2-small or resnet18, "
        "or a Hugging Face model such as microsoft/resnet-50."
    )


def fetch(repo: str, *files: str) -> Path:
    """Return a folder with some files of a repository. The network is used only if they are not here."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(repo, file) for file in files]
        if not all(isinstance(path, str) for path in cached):
            if WEIGHTS in files:
                note(f"Downloading {repo} from Hugging Face.")
            cached = [hf_hub_download(repo, file) for file in files]
    # The hub's client raises its HTTP library's errors as well as its own.
    except Exception as error:
        raise FusionError(
            f"backbone {repo!r} is not a folder and cannot be downloaded ({str(error).strip().splitlines()[0]}).\n"
            f"Without a network, copy {WEIGHTS} and the .json files from https://huggingface.co/{repo} "
            "into a folder and pass it as --backbone."
        ) from error
    return Path(str(cached[0])).parent
