"""Sparse layers that give an MLP's output from its input. They are SAELens objects."""

from transcoders.bank import Bank
from transcoders.errors import TranscoderError
from transcoders.splicing import splice
from transcoders.topk import Code, TopKTranscoder, TopKTranscoderConfig
from transcoders.training import TrainingOptions, train

__all__ = [
    "Bank",
    "Code",
    "TopKTranscoder",
    "TopKTranscoderConfig",
    "TrainingOptions",
    "TranscoderError",
    "splice",
    "train",
]
