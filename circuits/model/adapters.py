"""A LoRA adapter's folder stands for its base model, with the adapter merged in."""

import json
from pathlib import Path
from typing import Any

from circuits.errors import CircuitsError
from circuits.model.pretrained import quietly
from circuits.storage import reading


def base_of(name: object) -> tuple[str, str | None] | None:
    """The name and the revision of the base model, if `name` is an adapter's folder."""
    path = Path(name, "adapter_config.json") if isinstance(name, str | Path) else None
    if path is None or not path.is_file():
        return None
    with reading(path):
        config = json.loads(path.read_bytes())
        if not (base := config.get("base_model_name_or_path")):
            raise CircuitsError(f"{path} names no base model: set base_model_name_or_path")
        return base, config.get("revision")


def merged(module: Any, folder: Path) -> Any:
    if not (folder / "adapter_model.safetensors").is_file():
        raise CircuitsError(f"{folder} has no adapter_model.safetensors, and no pickle is read")
    try:
        from peft import PeftModel
    except ImportError:
        raise CircuitsError("an adapter needs PEFT: install the extra `training`") from None
    try:
        with quietly():
            adapted = PeftModel.from_pretrained(module, folder, torch_device=str(module.device))
            return adapted.merge_and_unload().requires_grad_(False)
    except Exception as error:  # safetensors raises nothing narrower
        cause = " ".join(str(error).split())[:300]
        raise CircuitsError(f"cannot merge the adapter in {folder}: {cause}") from error
