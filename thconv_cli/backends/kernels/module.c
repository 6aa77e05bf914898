/* thconv_cli.backends._kernels. Its functions are described in _kernels.pyi. */
#include "binding.h"

extern PyMethodDef thc_conv_functions[], thc_step_functions[], thc_ivector_functions[],
    thc_spectra_functions[], thc_lyra_functions[];
extern PyMethodDef thc_batch_norm_functions[];

static PyObject *isas(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
    PyObject *names = PyList_New(0);
    for (const struct isa *isa = thc_isas; names && isa->name; isa++) {
        if (!isa->runs_here())
            continue;
        PyObject *name = PyUnicode_FromString(isa->name);
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyMethodDef functions[] = {{"isas", isas, METH_NOARGS, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, thc_conv_functions) < 0 ||
                   PyModule_AddFunctions(module, thc_step_functions) < 0 ||
                   PyModule_AddFunctions(module, thc_ivector_functions) < 0 ||
                   PyModule_AddFunctions(module, thc_spectra_functions) < 0 ||
                   PyModule_AddFunctions(module, thc_lyra_functions) < 0 ||
                   PyModule_AddFunctions(module, thc_batch_norm_functions) < 0))
        Py_CLEAR(module);
    return module;
}
