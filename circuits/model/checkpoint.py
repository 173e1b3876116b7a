"""Which weights a model has."""

import hashlib
from dataclasses import dataclass

from circuits.model.architectures import Decoder


@dataclass(frozen=True)
class Checkpoint:
    """Which weights a kit was fitted on. Only the fingerprint decides; the name is for people."""

    name: str
    revision: str | None
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.name} (weights {self.fingerprint[:12]})"


def fingerprint_of(decoder: Decoder) -> str:
    """A hash of a sample of every matrix: quick, and any fine-tuning changes it."""
    matrices = [decoder.embedding, decoder.unembedding, decoder.final_norm.gain]
    for block in decoder.blocks:
        products = (block.query, block.key, block.value, block.out, block.gate, block.up)
        matrices += [affine.weight for affine in (*products, block.down) if affine]
    digest = hashlib.sha256()
    for matrix in matrices:
        sample = matrix.flatten()[:: matrix.numel() // 1021 + 1]
        digest.update(sample.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
