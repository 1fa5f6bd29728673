"""`python -m trimtab` says what this installation will run on."""

import ctypes
from collections.abc import Callable

from trimtab import __version__, _native, get_num_threads


def _gpus() -> str:
    _native.code_path(_native.CUDA, 0)  # starts the driver, or raises why there is no GPU
    driver = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))
    return "; ".join(_gpu(driver, index) for index in range(count.value))


def _gpu(driver: ctypes.CDLL, index: int) -> str:
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    kernels = _or_why_not(lambda: _native.code_path(_native.CUDA, index))
    return f"cuda:{index}, {name.value.decode()}, kernels: {kernels}"


def _or_why_not(find: Callable[[], object]) -> object:
    try:
        return find()
    except (RuntimeError, ValueError) as error:
        return f"none ({str(error).removeprefix('device: ')})"


def main() -> None:
    print("trimtab", __version__)
    print("instruction set:", _or_why_not(lambda: _native.code_path(_native.CPU, 0)))
    print("threads:", _or_why_not(get_num_threads))
    print("GPU:", _or_why_not(_gpus))


if __name__ == "__main__":
    main()
