"""Pretrained backbones, which are too large to ship. Each is held to the checksum that it had when we trained on it."""

import hashlib
import os
from pathlib import Path

from chestnode.weights.errors import ModelError
from chestnode.weights.files import write_whole

PINNED = {
    "resnet50.a1_in1k": "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    "densenet121.tv_in1k": "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358",
    "inception_v3.tv_in1k": "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    "inception_resnet_v2.tf_in1k": "dbea26b13a5fc8351919fed6a94222c0577ce324b2765fd081a798f837ca9d72",
    "resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "efficientnet_b4.ra2_in1k": "8030f9c929ed71a06728db4b61323960e573b463e68f310bd1bfb31ed62cbf91",
}
"""By their names among timm's models on huggingface.co."""
MEMBERS = tuple(PINNED)[:4]
"""Of the ensemble."""
XRAY = "torchxrayvision"
"""Converted from a site's own download, so it has no pin."""


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "chestnode"


def file_name(name: str) -> str:
    return f"backbones/{name}.safetensors"


def read(name: str, beside: Path | None = None) -> bytes:
    """From a model's own folder, or else from the cache, to which it is downloaded if need be."""
    for folder in filter(None, (beside, cache())):
        if (path := folder / file_name(name)).is_file():
            return _checked(name, path)
    if name not in PINNED:
        raise ModelError(f"Run `chestnode models pull {name}` first.")
    return pull(name).read_bytes()


def pull(name: str, source: Path | None = None) -> Path:
    """Into the cache: from the hub, or from a copy of another machine's cache."""
    if source:
        if not (found := next(source.rglob(f"{name}.safetensors"), None)):
            raise ModelError(f"{source} holds no {name}.safetensors.")
        return keep(name, _checked(name, found))
    if (path := cache() / file_name(name)).is_file() and _fits(name, path.read_bytes()):
        return path
    from huggingface_hub import hf_hub_download

    try:
        downloaded = hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:
        hint = "Run `chestnode models pull` on a machine with internet, copy its folder, and pull it here with --from."
        raise ModelError(f"{name} could not be downloaded ({type(error).__name__}). {hint}") from None
    return keep(name, _checked(name, Path(downloaded)))


def keep(name: str, content: bytes) -> Path:
    return write_whole(cache() / file_name(name), content)


def _fits(name: str, content: bytes) -> bool:
    return name not in PINNED or hashlib.sha256(content).hexdigest() == PINNED[name]


def _checked(name: str, path: Path) -> bytes:
    if not _fits(name, content := path.read_bytes()):
        raise ModelError(f"{path} does not match its checksum. Run `chestnode models pull` for a new copy.")
    return content
