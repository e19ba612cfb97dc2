"""Find the files of a pretrained model in the local Hugging Face cache, or download them."""

import re
from pathlib import Path

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError
from fusion.features.backbones.registry import families

CONFIG, WEIGHTS, PICKLED_WEIGHTS = "config.json", "model.safetensors", "pytorch_model.bin"


def repository(name: str) -> str:
    """Return the Hugging Face repository behind hf_hub:owner/model, owner/model, or a family's short name."""
    name = name.removeprefix("hf_hub:").removeprefix("hf-hub:")
    if name.count("/") == 1 and not name.startswith((".", "/")):
        return name
    for family in families().values():
        if "/" not in name and (repo := family.repository(name)):
            return repo
    raise FusionError(
        f"backbone {name!r} is not a folder, a short name such as fast, dinov2-small or resnet18, "
        "or a Hugging Face model such as microsoft/resnet-50."
    )


def weights_in(folder: Path) -> Path | None:
    """Return a folder's file of weights, in the safetensors format if it has both kinds."""
    return next((path for name in (WEIGHTS, PICKLED_WEIGHTS) if (path := folder / name).is_file()), None)


def named_digest(weights: Path) -> str | None:
    """Return the hash of downloaded weights without reading them. The cache names a large file by its SHA-256."""
    blob = weights.resolve()
    return blob.name[:32] if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name) else None


def fetch(repo: str, *files: str, weights: bool = False) -> Path:
    """Return a folder with some files of a repository, and its ``weights``. The network is used only if need be."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    pinned = next((family.revisions[repo] for family in families().values() if repo in family.revisions), None)
    try:
        # Earlier releases cached the main branch, and a machine without a network has nothing else.
        for revision in (pinned, None):
            cached = [try_to_load_from_cache(repo, file, revision=revision) for file in files]
            if all(isinstance(path, str) for path in cached):
                folder = Path(str(cached[0])).parent
                if not weights or weights_in(folder):
                    return folder
        if weights:
            note(f"Downloading {repo} from Hugging Face.")
            try:
                hf_hub_download(repo, WEIGHTS, revision=pinned)
            except RemoteEntryNotFoundError:
                hf_hub_download(repo, PICKLED_WEIGHTS, revision=pinned)
        paths = [hf_hub_download(repo, file, revision=pinned) for file in files]
    # The hub's client raises its HTTP library's errors as well as its own.
    except Exception as error:
        raise FusionError(
            f"backbone {repo!r} is not a folder and cannot be downloaded ({str(error).strip().splitlines()[0]}).\n"
            f"Without a network, copy {WEIGHTS} (or else {PICKLED_WEIGHTS}), {CONFIG} and any other .json files from "
            f"https://huggingface.co/{repo} into a folder and pass it as --backbone."
        ) from error
    return Path(paths[0]).parent
