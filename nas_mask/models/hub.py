"""timm's models, and where their pretrained weights lie on this machine."""

import logging
from typing import Any

from nas_mask.base.errors import SurroundingsError, UserError, unknown
from nas_mask.base.progress import log

_FILES = ("model.safetensors", "pytorch_model.bin")


def timm_name(name: str) -> str:
    """Only timm's own names pass: a hub or folder address could bring in anything."""
    import timm

    name = name.strip()
    if ":" in name or not timm.is_model(name):
        raise ValueError(unknown("timm model", name, timm.list_models()))
    return name


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """A download is announced."""
    import timm

    # It warns that the classifier's weights go unused, which is the point.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    # Given a file, timm does not ask the hub whether it is the newest, in every trial.
    file = cached_weights(name) if pretrained else None
    if pretrained and not file:
        log.info("Downloading the pretrained weights of %s from huggingface.co.", name)
    try:
        overlay = {"file": file} if file else None
        return timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # timm and the hub client raise many kinds
        wanted = "with its pretrained weights" if pretrained else "as a backbone"
        kind = SurroundingsError if pretrained else UserError
        raise kind(f"timm model '{name}' cannot be loaded {wanted}: {error}") from error


def cached_weights(name: str) -> str | None:
    """The file in the Hugging Face cache, if it has been downloaded. No connection is made."""
    if found := _in_cache(f"timm/{name}"):  # the usual case, which needs no torch
        return found
    import timm

    config = timm.get_pretrained_cfg(name)
    return _in_cache(config.hf_hub_id) if config and config.hf_hub_id else None


def _in_cache(repository: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    paths = (try_to_load_from_cache(repository, own, revision=revision or None) for own in _FILES)
    return next((path for path in paths if isinstance(path, str)), None)
