"""Where torch computes."""

import torch

from fedmerit.errors import InputError


def forbid_tf32() -> None:
    """TF32 keeps 10 bits, so a judge on a GPU would disagree with one on a CPU."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def check_device(device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"--device cuda needs a GPU, and torch {torch.__version__} finds none. Install a CUDA "
            "build of torch, or leave the option out."
        )
