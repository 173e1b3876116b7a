from .bank import Bank
from .codes import Code
from .cross_training import CrossLayerOptions, train_cross_layer
from .errors import TranscoderError
from .features import FeatureBank
from .loading import load
from .splicing import splice
from .topk import TopKTranscoder, TopKTranscoderConfig
from .training import TrainingOptions, train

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
