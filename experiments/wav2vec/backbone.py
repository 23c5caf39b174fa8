"""The pretrained encoder: a name on the Hugging Face Hub, or a folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweep.errors import UsageError

_FIX = "Set model.backbone to a wav2vec2 model on the Hugging Face Hub, or to a folder with one."


@dataclass(frozen=True)
class Backbone:
    name: str
    folder: Path  # holds at least config.json
    revision: str | None  # the Hub's commit; None for the user's own folder
    layers: int

    def load(self, **config: Any) -> Any:
        import torch
        from transformers import AutoModel, logging

        logging.set_verbosity_error()  # it would list the unused weights of the checkpoint's head
        logging.disable_progress_bar()
        source = self.name if self.revision else self.folder
        try:
            # Time masking needs longer clips than a manifest may hold.
            model = AutoModel.from_pretrained(
                source, revision=self.revision or "main", mask_time_prob=0.0, **config
            )
        except Exception as error:  # each weight format and HTTP client has its own
            raise UsageError(f"Cannot load {self.name}: {_first_line(error)}\n{_FIX}") from None
        return model.to(torch.float32)


def find(name: str) -> Backbone:
    """Locate a pretrained model.

    Asks the Hub only about a model that this machine has not seen.
    """
    if known := find_offline(name):
        return known
    from huggingface_hub import hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json"))
    except Exception as error:
        raise UsageError(f"Cannot download {name}: {_first_line(error)}\n{_FIX}") from None
    return _described(name, config.parent, config.parent.name)


def find_offline(name: str) -> Backbone | None:
    folder = Path(name).expanduser()
    if folder.exists() or name.startswith(("/", ".", "~")) or name.count("/") > 1:
        return _described(name, folder, None)
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        raise UsageError(f"{name!r} is neither a folder nor a model's name. {_FIX}") from None
    if isinstance(config, str):
        return _described(name, Path(config).parent, Path(config).parent.name)
    return None


def _described(name: str, folder: Path, revision: str | None) -> Backbone:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        raise UsageError(f"{name} is not a folder with a readable config.json. {_FIX}") from None
    if "conv_stride" not in config:
        raise UsageError(f"{name} is a {config.get('model_type')} model, not wav2vec2. {_FIX}")
    return Backbone(name, folder, revision, config["num_hidden_layers"])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
