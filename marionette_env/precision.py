"""What arithmetic a device is quick at, and which the networks use."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

PRECISIONS = ("auto", "float32", "bfloat16", "int8")


@cache
def processor_has(feature: str) -> bool:
    """Whether kernels may use an instruction set, named as LLVM does. It obeys Numba's settings."""
    from numba.core import codegen, config

    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = codegen.get_host_cpu_features()
    return f"+{feature}" in features.split(",")


def has_fast_int8(device: torch.device) -> bool:
    return device.type == "cpu" and processor_has("avx512vnni")


def has_narrow_int8(device: torch.device) -> bool:
    """AVX2's byte products, exact only for weights of 7 bits. The painter can use them."""
    return device.type == "cpu" and processor_has("avx2") and not processor_has("avx512f")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, probe, bool)() for probe in probes)


def in_bfloat16(device: torch.device, enabled: bool = True) -> AbstractContextManager:
    """Autocast, on the devices that have it."""
    if device.type in ("cpu", "cuda"):
        return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)
    return nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager:
    return in_bfloat16(device, False)
