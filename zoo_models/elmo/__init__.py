"""ELMo: a character encoder under LSTMs in both directions."""

from zoo_models.elmo.network import Elmo, ElmoNetwork

__all__ = ["Elmo", "ElmoNetwork"]
