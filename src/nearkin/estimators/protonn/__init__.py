"""ProtoNN: a projection and a few prototypes, trained jointly to fit a budget of bytes."""

from nearkin.estimators.protonn.classifier import ProtoNNClassifier

__all__ = ["ProtoNNClassifier"]
