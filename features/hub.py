"""Find the files of a pretrained model: in a folder, in the local Hugging Face cache, or by download."""

from pathlib import Path

from fusion.data.errors import FusionError
from fusion.data.progress import note

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def repository(name: str) -> str:
    """Return the Hugging Face repository behind a name such as dinov2-small, resnet18 or hf_hub:owner/model."""
    name = name.removeprefix("hf_hub:").removeprefix("hf-hub:")
    if name.count("/") == 1 and not name.startswith((".", "/")):
        return name
    if name.startswith("dinov2-"):
        return f"facebook/{name}"
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name) if "/" not in name else None
    except RuntimeError as error:
        raise FusionError(f"backbone {name!r}: {error}") from error
    if config is None or not config.hf_hub_id:
        raise FusionError(f"backbone {name!r} is not a folder, a DINOv2 size such as dinov2-small, or a timm model.")
    return config.hf_hub_id.strip("/") if config.hf_hub_id != "timm/" else f"timm/{config.architecture}.{config.tag}"


def fetch(repo: str) -> Path:
    """Return a folder with a repository's configuration and weights. The network is used only if they are not here."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(repo, file) for file in (CONFIG, WEIGHTS)]
        if not all(isinstance(path, str) for path in cached):
            note(f"Downloading {repo} from Hugging Face.")
            cached = [hf_hub_download(repo, file) for file in (CONFIG, WEIGHTS)]
    # The hub's client raises its HTTP library's errors as well as its own.
    except Exception as error:
        raise FusionError(
            f"backbone {repo!r} is not a folder and cannot be downloaded ({str(error).strip().splitlines()[0]}).\n"
            f"Without a network, copy {CONFIG} and {WEIGHTS} from https://huggingface.co/{repo} "
            "into a folder and pass it as --backbone."
        ) from error
    return Path(str(cached[0])).parent
