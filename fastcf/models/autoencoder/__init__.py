"""An autoencoder of each user's answers."""

from fastcf.models.autoencoder.estimator import Autoencoder

__all__ = ["Autoencoder"]
