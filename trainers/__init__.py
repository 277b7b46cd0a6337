"""Training. Imports `circuits`, and meets `probes` only in run folders.

The names in `__all__` are the public API, with the commands' `main`.
"""

from trainers.api import train_model

__all__ = ["train_model"]
