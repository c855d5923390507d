"""Uses of PyTorch, JAX and CuPy for spare.sh. Each prints a digest of its result.

Usage: other_uses.py FRAMEWORK recorded|others
"""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy

Uses = dict[str, Callable[[], Any]]

GENERATOR = numpy.random.default_rng(0)
MATRIX = GENERATOR.standard_normal((128, 128), dtype=numpy.float32)
POSITIVE = MATRIX @ MATRIX.T + 128 * numpy.eye(128, dtype=numpy.float32)
SPARSE = MATRIX * (MATRIX > 1.5)
IMAGES = GENERATOR.standard_normal((4, 8, 32, 32), dtype=numpy.float32)


def pytorch() -> Uses:
    import torch
    import torch.distributed
    import torchvision

    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    matrix, positive, sparse, images = (
        torch.tensor(array, device="cuda") for array in (MATRIX, POSITIVE, SPARSE, IMAGES)
    )

    def all_reduce() -> Any:
        with tempfile.TemporaryDirectory() as directory:
            torch.distributed.init_process_group("nccl", f"file://{directory}/meeting", rank=0, world_size=1)
            total = matrix.clone()
            torch.distributed.all_reduce(total)
            torch.distributed.destroy_process_group()
        return total

    def backward() -> Any:
        layer = torch.nn.Conv2d(8, 8, 3).cuda()
        layer(images).square().sum().backward()
        return layer.weight.grad

    def two_of_four() -> Any:
        weights = (matrix * torch.tensor([0, 0, 1, 1], device="cuda").tile(128, 32)).half()
        return torch._cslt_sparse_mm(torch._cslt_compress(weights), matrix.half())

    def jpeg() -> Any:
        picture = (images[0, :3].abs() * 60).byte().cpu()
        return torchvision.io.decode_jpeg(torchvision.io.encode_jpeg(picture), device="cuda")

    def profiled() -> Any:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            return matrix @ matrix

    def attention() -> Any:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*[images.half()] * 3)

    uses: Uses = {
        "inverse": lambda: torch.linalg.inv(positive),
        "svd": lambda: torch.linalg.svdvals(matrix),
        "qr": lambda: torch.linalg.qr(matrix).R,
        "cholesky": lambda: torch.linalg.cholesky(positive),
        "eigenvalues": lambda: torch.linalg.eigvalsh(positive),
        "least squares": lambda: torch.linalg.lstsq(positive, matrix).solution,
        "fft": lambda: torch.fft.fft2(images).abs(),
        "spectrogram": lambda: torch.stft(
            matrix.flatten(), 250, window=torch.hann_window(250).cuda(), return_complex=True
        ).abs(),
        "sparse product": lambda: sparse.to_sparse_csr() @ matrix,
        "sparse by sparse": lambda: torch.sparse.mm(sparse.to_sparse(), sparse.to_sparse()).to_dense(),
        "two of four": two_of_four,
        "all_reduce": all_reduce,
        "lstm": lambda: torch.nn.LSTM(128, 64).cuda()(matrix)[0],
        "backward": backward,
        "conv3d": lambda: torch.nn.Conv3d(4, 4, 3).cuda()(images),
        "ctc loss": lambda: torch.nn.functional.ctc_loss(
            images[0].log_softmax(2), torch.ones(32, dtype=torch.int32), [8] * 32, [1] * 32
        ),
        "cudnn attention": attention,
        "jiterator": lambda: torch.special.zeta(positive.abs() + 1, 2),
        "random": lambda: torch.poisson(matrix.abs()),
        "jpeg": jpeg,
        "profiler": profiled,
        "triton": lambda: torch.compile(lambda x: x.sin() + x)(matrix),
    }
    return {name: lambda use=use: use().detach().cpu().double() for name, use in uses.items()}  # type: ignore[misc]


def jax() -> Uses:
    import jax
    import jax.numpy as jnp
    from jax.experimental import sparse

    assert jax.default_backend() == "gpu"
    return {
        "recorded": lambda: jnp.tanh(jnp.dot(MATRIX, MATRIX)),
        "inverse": lambda: jnp.linalg.inv(POSITIVE),
        "svd": lambda: jnp.linalg.svdvals(MATRIX),
        "qr": lambda: jnp.linalg.qr(MATRIX).R,
        "cholesky": lambda: jnp.linalg.cholesky(POSITIVE),
        "eigenvalues": lambda: jnp.linalg.eigvalsh(POSITIVE),
        "determinant": lambda: jnp.linalg.slogdet(POSITIVE).logabsdet,
        "solve": lambda: jnp.linalg.solve(POSITIVE, MATRIX),
        "exponential": lambda: jax.scipy.linalg.expm(MATRIX / 128),
        "tridiagonal": lambda: jax.lax.linalg.tridiagonal_solve(MATRIX[0], POSITIVE.diagonal(), MATRIX[1], MATRIX),
        "fft": lambda: jnp.fft.fft2(IMAGES),
        "real fft": lambda: jnp.fft.rfft(MATRIX[:, :100]),
        "sparse product": lambda: sparse.CSR.fromdense(jnp.array(SPARSE)) @ MATRIX,
        "convolution": lambda: jax.lax.conv(IMAGES, IMAGES[:, :, :3, :3], (1, 1), "SAME"),
        "gradient": lambda: jax.grad(lambda x: jax.lax.conv(x, x[:, :, :3, :3], (1, 1), "SAME").sum())(IMAGES),
        "attention": lambda: jax.nn.dot_product_attention(*[jnp.float16(IMAGES)] * 3, implementation="cudnn"),
        "all_reduce": lambda: jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(MATRIX[None]),
        "random": lambda: jax.random.normal(jax.random.key(0), (64,)),
        "sort": lambda: jnp.sort(IMAGES.ravel()),
        "half product": lambda: jnp.float16(MATRIX) @ jnp.float16(MATRIX),
        "double sum": lambda: jnp.cumsum(MATRIX, 1),
    }


def cupy() -> Uses:
    import cupy
    from cupyx.scipy import fft, linalg, ndimage, signal, sparse, special

    matrix, positive, images = (cupy.array(array) for array in (MATRIX, POSITIVE, IMAGES))

    def csr() -> Any:
        return sparse.csr_matrix(cupy.array(SPARSE))

    uses: Uses = {
        "recorded": lambda: cupy.sort(cupy.tanh(matrix @ matrix).sum(axis=0)),
        "inverse": lambda: cupy.linalg.inv(positive),
        "svd": lambda: cupy.linalg.svd(matrix, compute_uv=False),
        "qr": lambda: cupy.linalg.qr(matrix, mode="r"),
        "cholesky": lambda: cupy.linalg.cholesky(positive),
        "eigenvalues": lambda: cupy.linalg.eigvalsh(positive),
        "solve": lambda: cupy.linalg.solve(positive, matrix),
        "lu": lambda: linalg.lu_factor(positive)[0],
        "fft": lambda: cupy.fft.fft2(images),
        "cosine transform": lambda: fft.dct(matrix),
        "convolution": lambda: signal.fftconvolve(matrix, matrix),
        "sparse product": lambda: csr() @ matrix,
        "sparse by sparse": lambda: (csr() @ csr()).toarray(),
        "random": lambda: cupy.random.RandomState(0).normal(size=64),
        "generator": lambda: cupy.random.default_rng(0).gamma(2, size=64),
        "filter": lambda: ndimage.gaussian_filter(images, 1),
        "special": lambda: special.erf(matrix),
        "histogram": lambda: cupy.histogram(matrix)[0],
        "scan": lambda: cupy.cumsum((matrix * 9).astype(int)),
        "einsum": lambda: cupy.einsum("abij,abjk->abik", images, images),
        "raw kernel": lambda: cupy.ElementwiseKernel("T x", "T y", "y = x * x", "square")(matrix),
    }
    return {name: lambda use=use: use().get() for name, use in uses.items()}  # type: ignore[misc]


if __name__ == "__main__":
    for name, use in {"pytorch": pytorch, "jax": jax, "cupy": cupy}[sys.argv[1]]().items():
        if (name == "recorded") == (sys.argv[2] == "recorded"):
            print(name, hashlib.sha256(numpy.asarray(use()).tobytes()).hexdigest()[:16], flush=True)
