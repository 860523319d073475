"""Locations of pretrained weights and of the cache of derived data."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from purepose.errors import InputError, Parameter

_WEIGHTS_FILE = "model.safetensors"


def get_cache_directory() -> Path:
    return Path(os.environ.get("PUREPOSE_CACHE") or user_cache_path("purepose", appauthor=False))


def find_weights(name: str, directory: Path | None, revision: str | None = None) -> Path:
    """Return a Hugging Face model's weights file: from `directory` if set, else from the cache or hub."""
    short_name = name.rpartition("/")[2]
    download_hint = (
        f"Fetch https://huggingface.co/{name}/resolve/{revision or 'main'}/{_WEIGHTS_FILE} "
        f"into DIR/{short_name}/"
    )
    if directory is not None:
        for path in directory / short_name / _WEIGHTS_FILE, directory / _WEIGHTS_FILE:
            if path.is_file():
                return path
        raise InputError(f"{directory}: the weights of {name} are not there. {download_hint}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached_path := try_to_load_from_cache(name, _WEIGHTS_FILE, revision=revision), str):
        return Path(cached_path)  # A hub request could fail, or change the weights during an experiment.
    try:
        return Path(hf_hub_download(name, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        cause, advice = type(error).__name__, t". {download_hint} and give {Parameter('weights', 'DIR')}"
        raise InputError(
            t"the weights of {name} are not cached, and could not be downloaded ({cause}){advice}"
        ) from error
