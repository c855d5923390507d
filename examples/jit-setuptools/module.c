#include <Python.h>
#include <cuship/jit.h>

#include "powers_pack.h"

static cuship_jit_library *library;

static PyObject *result(int status) {
  if (status != CUSHIP_JIT_OK) return PyErr_Format(PyExc_RuntimeError, "%s", cuship_jit_last_error());
  Py_RETURN_NONE;
}

/* warm_up(sm): links every kernel for a compute capability such as 90, or with 0 for the GPU at hand. */
static PyObject *warm_up(PyObject *module, PyObject *arguments) {
  unsigned sm;
  if (!PyArg_ParseTuple(arguments, "I", &sm)) return NULL;
  int status = cuship_jit_link_in_background(library, "power", NULL, 0, sm);
  return result(status ? status : cuship_jit_wait_for_links(library));
}

/* apply(exponent, address, count): raises the floats at a device address to the power "2" or "3". */
static PyObject *apply(PyObject *module, PyObject *arguments) {
  cuship_jit_choice exponent = {CUSHIP_JIT_PARAMETER, "exponent", NULL};
  unsigned long long address;
  int count;
  if (!PyArg_ParseTuple(arguments, "sKi", &exponent.value, &address, &count)) return NULL;
  cuship_jit_kernel *kernel;
  int status = cuship_jit_get_kernel(library, "power", &exponent, 1, &kernel);
  if (status != CUSHIP_JIT_OK) return result(status);
  cuship_jit_launch launch = {.grid = {count / 256 + 1, 1, 1}, .block = {256, 1, 1}};
  cuship_jit_arg values[] = {{&address, sizeof address}, {&count, sizeof count}};
  status = cuship_jit_launch_kernel(kernel, &launch, values, 2);
  cuship_jit_release_kernel(kernel);
  return result(status);
}

static PyMethodDef methods[] = {{"warm_up", warm_up, METH_VARARGS}, {"apply", apply, METH_VARARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "powers", NULL, -1, methods};

PyMODINIT_FUNC PyInit_powers(void) {
  int status = cuship_jit_open_bytes(powers_pack, powers_pack_size, NULL, &library);
  return status ? result(status) : PyModule_Create(&definition);
}
