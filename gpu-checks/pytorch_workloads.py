"""Prints a hash of the bits of each workload's result.

The argument is the directory that every CUDA library must have been loaded from.
"""

import hashlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed
import torchvision
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Results = Iterator[tuple[str, torch.Tensor]]


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(*shape, device="cuda").to(dtype)


def algebra() -> Results:
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64):
        yield f"matmul {dtype}", random(1024, 768, dtype=dtype) @ random(768, 512, dtype=dtype)
    yield "linear", functional.linear(random(64, 512).half(), random(256, 512).half(), random(256).half())
    yield "matmul int8", torch._int_mm((random(256, 256) * 9).char(), (random(256, 256) * 9).char())
    yield "fft", torch.fft.fft2(random(8, 256, 256))
    yield "fft of odd size", torch.fft.rfft(random(16, 1021, dtype=torch.float64))
    square = random(256, 256, dtype=torch.float64)
    yield "solve", torch.linalg.solve(square, random(256, 4, dtype=torch.float64))
    yield "svd", torch.linalg.svdvals(square)
    yield "eigh", torch.linalg.eigvalsh(square + square.T)
    yield "cholesky", torch.linalg.cholesky(square @ square.T + torch.eye(256, device="cuda"))
    # Sums of small integers are exact, so the order of a sparse product's additions cannot matter.
    yield "sparse", square.round().relu().to_sparse_csr() @ square.round()
    yield "sort", random(100_000).sort().values


def networks() -> Results:
    for dtype in (torch.float16, torch.float32):
        yield (
            f"convolution {dtype}",
            functional.conv2d(random(8, 32, 56, 56, dtype=dtype), random(64, 32, 3, 3, dtype=dtype)),
        )
    query = random(2, 8, 512, 64, dtype=torch.bfloat16)
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(backend):
            yield f"attention {backend.name}", functional.scaled_dot_product_attention(query, query, query)
    yield "lstm", torch.nn.LSTM(64, 128, 2).cuda()(random(20, 8, 64))[0]
    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(random(8, 3, 224, 224)).square().mean().backward()
    optimizer.step()
    yield "resnet training step", torch.cat([weights.flatten() for weights in model.parameters()])


def curand(root: str) -> Results:
    """PyTorch has a generator of its own, so the library is called directly."""
    import ctypes

    library = ctypes.CDLL(str(next(Path(root, "nvidia").glob("*/lib/libcurand.so.*"))))
    for kind in (101, 141, 161, 201):
        generator, values = ctypes.c_void_p(), torch.zeros(65536, device="cuda")
        status = library.curandCreateGenerator(ctypes.byref(generator), kind)
        status |= library.curandGenerateUniform(generator, ctypes.c_void_p(values.data_ptr()), ctypes.c_size_t(65536))
        assert status == 0 and values.sum() > 0
        yield f"curand {kind}", values


def nccl() -> Results:
    with tempfile.TemporaryDirectory() as directory:
        torch.distributed.init_process_group("nccl", init_method=f"file://{directory}/store", rank=0, world_size=1)
        values, received = random(1 << 20), random(1 << 20)
        # With one rank, a plain sum launches no kernel. These two do.
        torch.distributed.all_reduce(values, op=torch.distributed._make_nccl_premul_sum(0.3))
        yield "nccl all-reduce", values
        torch.distributed.all_to_all_single(received, values)
        yield "nccl all-to-all", received
        torch.distributed.destroy_process_group()


def main(root: str) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    for group in (algebra(), networks(), curand(root), nccl()):
        for name, result in group:
            bits = result.detach().contiguous().cpu().view(torch.uint8).flatten()
            print(name, hashlib.sha256(bits.numpy().tobytes()).hexdigest())
    pattern = r"/\S*/lib(?:torch_cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)[^/\s]*"
    loaded = set(re.findall(pattern, Path("/proc/self/maps").read_text()))
    assert loaded and all(Path(path).is_relative_to(Path(root).resolve()) for path in loaded), loaded


if __name__ == "__main__":
    main(sys.argv[1])
