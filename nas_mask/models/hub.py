"""Where a timm backbone's pretrained weights lie on this machine."""

_FILES = ("model.safetensors", "pytorch_model.bin")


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
