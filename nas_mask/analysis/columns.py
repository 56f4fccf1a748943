"""Each figure's title and rounding, the same in every table."""

from nas_mask.base.tables import Column

_SCORE, _DIFFERENCE = ".3f", "+.3f"
_KNOWN = {
    "trial": ("Trial", "d"),
    "trials": ("Trials", ",d"),
    "name": ("Model", ""),
    "size": ("Input", ""),
    "start": ("Starting point", ""),
    "reference": ("Against", ""),
    "map50": ("mAP50", _SCORE),
    "map": ("mAP50-95", _SCORE),
    "map_spread": ("SD", _SCORE),
    "precision": ("P", _SCORE),
    "recall": ("R", _SCORE),
    "f1": ("F1", _SCORE),
    "latency_ms": ("ms", ".2f"),
    "fps": ("FPS", ",.1f"),
    "params": ("Parameters", ",d"),
    "macs": ("MACs", ",d"),
    "map_difference": ("Lead", _DIFFERENCE),
    "gain": ("Gain", _DIFFERENCE),
    "low": ("Low", _DIFFERENCE),
    "high": ("High", _DIFFERENCE),
    "speedup": ("FPS ratio", ".2f"),
    "params_ratio": ("Size ratio", ".2f"),
}


def columns(*keys: str) -> list[Column]:
    """Any other key is text, under its own name."""
    return [Column(key, *_KNOWN.get(key, (key.replace("_", " ").capitalize(), ""))) for key in keys]
