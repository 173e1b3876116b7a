"""Sparse layers that give an MLP's output from its input: train them, or load published ones."""

from transcoders.bank import Bank
from transcoders.cross_training import CrossLayerOptions, train_cross_layer
from transcoders.errors import TranscoderError
from transcoders.features import FeatureBank
from transcoders.loading import load
from transcoders.splicing import splice
from transcoders.topk import Code, TopKTranscoder, TopKTranscoderConfig
from transcoders.training import TrainingOptions, train

__all__ = [
    "Bank",
    "Code",
    "CrossLayerOptions",
    "FeatureBank",
    "TopKTranscoder",
    "TopKTranscoderConfig",
    "TrainingOptions",
    "TranscoderError",
    "load",
    "splice",
    "train",
    "train_cross_layer",
]
