"""Where torch computes."""

import torch

from fedmerit.errors import InputError


def check_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"--device cuda needs a GPU, and torch {torch.__version__} finds none. Install a CUDA "
            "build of torch, or leave the option out."
        )
