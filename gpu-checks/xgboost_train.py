"""Trains a first model on the GPU through xgboost's C API, and prints its predictions. The time goes to standard error.

Usage: xgboost_train.py [LIBXGBOOST], by default that of the first xgboost on the PYTHONPATH
"""

import ctypes
import sys
import time
from pathlib import Path

import numpy

generator = numpy.random.default_rng(0)
rows = generator.standard_normal((10_000, 20), dtype=numpy.float32)
labels = (rows[:, 0] * rows[:, 1] + rows[:, 2] > 0).astype(numpy.float32)
installed = (path for directory in sys.path for path in Path(directory).glob("xgboost/lib/libxgboost.so"))

start = time.perf_counter()
library = ctypes.CDLL(sys.argv[1] if sys.argv[1:] else str(next(installed)))
library.XGBGetLastError.restype = ctypes.c_char_p


def call(name: str, *arguments: object) -> None:
    if getattr(library, name)(*arguments):
        sys.exit(library.XGBGetLastError().decode())


matrix, booster = ctypes.c_void_p(), ctypes.c_void_p()
count, width = (ctypes.c_uint64(size) for size in rows.shape)
call("XGDMatrixCreateFromMat", rows.ctypes, count, width, ctypes.c_float(numpy.nan), ctypes.byref(matrix))
call("XGDMatrixSetFloatInfo", matrix, b"label", labels.ctypes, count)
call("XGBoosterCreate", ctypes.byref(matrix), ctypes.c_uint64(1), ctypes.byref(booster))
for name, value in [(b"tree_method", b"gpu_hist"), (b"objective", b"binary:logistic"), (b"verbosity", b"0")]:
    call("XGBoosterSetParam", booster, name, value)
for step in range(20):
    call("XGBoosterUpdateOneIter", booster, step, matrix)
predictions = ctypes.POINTER(ctypes.c_float)()
call("XGBoosterPredict", booster, matrix, 0, 0, 0, ctypes.byref(count), ctypes.byref(predictions))
print(f"trained in {time.perf_counter() - start:.2f} s", file=sys.stderr)

assert numpy.mean((numpy.array(predictions[: count.value]) > 0.5) == labels) > 0.9
for prediction in predictions[: count.value]:
    print(prediction.hex())
