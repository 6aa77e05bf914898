/* Short cuts for the usual entries of tables: float32 matrices and vectors, and compressed matrices.
 *
 * Nothing here reports a fault in a table. Whatever is unusual, damaged or cut short is declined, and
 * the general reader or writer in Python then deals with it. An entry is a key, a space, "\0B", and:
 *
 *     "FM " 4 rows 4 columns            then floats, by rows
 *     "FV " 4 size                      then floats
 *     "CM " least range rows columns    then four 16-bit knots a column, then bytes, by columns
 *
 * All numbers are little-endian, and those in the headers take four bytes each.
 */
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "On a big-endian machine, tables are left to Python."
#endif

enum {
    KEY_BYTES = 224,        /* longer keys are declined */
    HEADER_BYTES = 256,     /* a key with any header */
    WINDOW_BYTES = 1 << 15, /* one read serves many small entries */
    MOST_VALUES = 1 << 22,  /* Python first holds a larger claim against the file's size */
    BATCH_BYTES = 1 << 18,  /* a batch should still be in the cache when it is used */
    BATCH_ENTRIES = 128,
    CM_HEADER_BYTES = 19,
    KNOT_BYTES = 8,
    CODES = 256,
    TABLES = 8, /* columns that are decoded together; a table takes 1 kB */
};

static PyObject *numpy_empty, *numpy_ndarray, *numpy_float32, *name_of_dtype;

static int32_t int_at(const uint8_t *bytes)
{
    int32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static float float_at(const uint8_t *bytes)
{
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static bool is_key_byte(uint8_t byte)
{
    return byte >= '!' && byte <= '~';
}

/* A float32 matrix, or a vector if `rows` is 0, and where its values lie. */
static PyObject *new_array(int rows, int columns, float **values)
{
    PyObject *shape = rows ? Py_BuildValue("ii", rows, columns) : PyLong_FromLong(columns);
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(numpy_empty, shape, numpy_float32, NULL) : NULL;
    Py_XDECREF(shape);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)) {
        Py_XDECREF(array);
        return NULL;
    }
    *values = view.buf;
    PyBuffer_Release(&view);
    return array;
}

/* The value of each code of one column: the knots are at 0, 64, 192 and 255, with lines between them.
 * These are kaldiio's float32 operations in kaldiio's order, so they must not be fused. */
static void fill_table(float least, float range, const uint8_t *levels, float table[CODES])
{
    float knot[4];
    for (int i = 0; i < 4; i++)
        knot[i] = least + (float)(levels[2 * i] | levels[2 * i + 1] << 8) * range / 65535.f;
    for (int code = 0; code <= 64; code++)
        table[code] = knot[0] + (knot[1] - knot[0]) * (float)code * (1 / 64.f);
    for (int code = 65; code <= 192; code++)
        table[code] = knot[1] + (knot[2] - knot[1]) * (float)(code - 64) * (1 / 128.f);
    for (int code = 193; code < CODES; code++)
        table[code] = knot[2] + (knot[3] - knot[2]) * (float)(code - 192) * (1 / 63.f);
}

/* `header` starts at "CM ", and `data` is all that follows it. */
static void decode(const uint8_t *header, const uint8_t *data, float *restrict values)
{
    size_t rows = int_at(header + 11), columns = int_at(header + 15);
    float tables[TABLES][CODES];
    for (size_t first = 0; first < columns; first += TABLES) {
        size_t width = columns - first < TABLES ? columns - first : TABLES;
        const uint8_t *codes = data + KNOT_BYTES * columns + first * rows;
        for (size_t i = 0; i < width; i++)
            fill_table(float_at(header + 3), float_at(header + 7), data + KNOT_BYTES * (first + i),
                       tables[i]);
        for (size_t row = 0; row < rows; row++)
            for (size_t i = 0; i < width; i++)
                values[row * columns + first + i] = tables[i][codes[i * rows + row]];
    }
}

/* A place in a file, and the bytes from there on that have been read already. */
struct cursor {
    int descriptor; /* -1 if there is nothing but what is held */
    long long offset;
    int matrices, vectors; /* what is wanted */
    size_t read_size;      /* of the next read: little before a large entry, as it would be copied twice */
    bool is_alone;         /* nothing after this value will be read */
    const uint8_t *next;
    size_t held;
    uint8_t window[WINDOW_BYTES];
};

static void open_cursor(struct cursor *at, bool is_alone)
{
    at->is_alone = is_alone;
    at->read_size = 2 * HEADER_BYTES, at->next = at->window, at->held = 0;
}

static void advance(struct cursor *at, size_t count)
{
    size_t dropped = count < at->held ? count : at->held;
    at->offset += count, at->next += dropped, at->held -= dropped;
}

/* Hold a whole key and header, unless the file ends first. */
static void look_ahead(struct cursor *at)
{
    if (at->held >= HEADER_BYTES || at->descriptor < 0)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    ssize_t count = pread(at->descriptor, at->window, at->read_size, at->offset);
    PyEval_RestoreThread(thread);
    at->next = at->window, at->held = count > 0 ? count : 0;
}

/* Fill the target, and the window too if that needs a read. It needs no GIL. */
static bool take(struct cursor *at, void *target, size_t size)
{
    size_t held = size < at->held ? size : at->held, rest = size - held;
    memcpy(target, at->next, held);
    advance(at, held);
    at->read_size = size < WINDOW_BYTES / 4 ? WINDOW_BYTES : 2 * HEADER_BYTES;
    if (!rest)
        return true;
    struct iovec parts[] = {{(char *)target + held, rest}, {at->window, at->is_alone ? 0 : at->read_size}};
    ssize_t count = at->descriptor < 0 ? 0 : preadv(at->descriptor, parts, 2, at->offset);
    if (count < (ssize_t)rest)
        return false;
    at->offset += rest, at->next = at->window, at->held = count - rest;
    return true;
}

static bool take_floats(struct cursor *at, float *values, size_t count)
{
    PyThreadState *thread = count * sizeof(float) > at->held ? PyEval_SaveThread() : NULL;
    bool is_whole = take(at, values, count * sizeof(float));
    if (thread)
        PyEval_RestoreThread(thread);
    return is_whole;
}

static bool take_compressed(struct cursor *at, float *values, size_t rows, size_t columns)
{
    size_t size = CM_HEADER_BYTES + (KNOT_BYTES + rows) * columns;
    PyThreadState *thread = PyEval_SaveThread();
    uint8_t *stored = malloc(size);
    bool is_whole = stored && take(at, stored, size);
    if (is_whole)
        decode(stored, stored + CM_HEADER_BYTES, values);
    free(stored);
    PyEval_RestoreThread(thread);
    return is_whole;
}

/* The array whose "\0B" is next, with its bytes added to `total`. NULL without an exception declines it. */
static PyObject *take_value(struct cursor *at, size_t *total)
{
    const uint8_t *header = at->next;
    bool is_matrix = at->matrices && at->held >= 15 && !memcmp(header, "\0BFM \4", 6) && header[10] == 4;
    bool is_vector = at->vectors && at->held >= 10 && !memcmp(header, "\0BFV \4", 6);
    bool is_compressed = at->matrices && at->held >= 2 + CM_HEADER_BYTES && !memcmp(header, "\0BCM ", 5);
    if (!(is_matrix || is_vector || is_compressed))
        return NULL;
    int64_t rows = is_vector ? 1 : int_at(header + (is_matrix ? 6 : 13));
    int64_t columns = int_at(header + (is_vector ? 6 : is_matrix ? 11 : 17));
    if (rows < 1 || columns < 1 || rows * columns > MOST_VALUES)
        return NULL;
    float *values;
    PyObject *array = new_array(is_vector ? 0 : rows, columns, &values);
    if (!array)
        return NULL;
    advance(at, is_compressed ? 2 : is_matrix ? 15 : 10);
    if (!(is_compressed ? take_compressed(at, values, rows, columns)
                        : take_floats(at, values, rows * columns)))
        Py_CLEAR(array);
    *total += rows * columns * sizeof(float);
    return array;
}

/* The next (key, array), or NULL as above. */
static PyObject *take_entry(struct cursor *at, size_t *total)
{
    look_ahead(at);
    size_t length = 0;
    while (length < at->held && length < KEY_BYTES && is_key_byte(at->next[length]))
        length++;
    if (!length || length == at->held || at->next[length] != ' ' || (length == 1 && *at->next == '['))
        return NULL;
    PyObject *key = PyUnicode_FromStringAndSize((const char *)at->next, length);
    advance(at, length + 1);
    PyObject *array = key ? take_value(at, total) : NULL;
    PyObject *entry = array ? PyTuple_Pack(2, key, array) : NULL;
    Py_XDECREF(key);
    Py_XDECREF(array);
    return entry;
}

/* The (key, array) for an scp's line (key, "PATH:OFFSET", ...) if it has this "PATH:", or NULL as above. */
static PyObject *take_listed(struct cursor *at, PyObject *line, const char *path, size_t *total)
{
    PyObject *target = PyTuple_GetItem(line, 1);
    const char *text = target ? PyUnicode_AsUTF8AndSize(target, NULL) : NULL;
    if (!text || strncmp(text, path, strlen(path)))
        return NULL;
    text += strlen(path);
    size_t digits = strspn(text, "0123456789");
    if (digits < 1 || digits > 18 || text[digits])
        return NULL;
    long long offset = atoll(text);
    if (offset >= at->offset && offset - at->offset <= HEADER_BYTES)
        advance(at, offset - at->offset);
    else /* the scp does not follow the archive, so reading on would be wasted */
        open_cursor(at, true), at->offset = offset;
    look_ahead(at);
    PyObject *array = take_value(at, total);
    at->is_alone = false;
    PyObject *entry = array ? PyTuple_Pack(2, PyTuple_GetItem(line, 0), array) : NULL;
    Py_XDECREF(array);
    return entry;
}

/* Add an entry, if there is one, and give up the reference to it. Returns whether the batch may go on. */
static bool add(PyObject *batch, PyObject *entry, const size_t *total)
{
    bool is_added = entry && !PyList_Append(batch, entry);
    Py_XDECREF(entry);
    return is_added && *total < BATCH_BYTES && PyList_Size(batch) < BATCH_ENTRIES;
}

/* A batch of entries, and the offset after them. */
static PyObject *take_batch(struct cursor *at)
{
    PyObject *batch = PyList_New(0);
    long long end = at->offset;
    size_t total = 0;
    for (bool goes_on = batch; goes_on;) {
        PyObject *entry = take_entry(at, &total);
        end = entry ? at->offset : end;
        goes_on = add(batch, entry, &total);
    }
    PyObject *result = PyErr_Occurred() ? NULL : Py_BuildValue("OL", batch, end);
    Py_XDECREF(batch);
    return result;
}

static PyObject *read_entries(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct cursor at;
    if (!PyArg_ParseTuple(args, "iLpp", &at.descriptor, &at.offset, &at.matrices, &at.vectors))
        return NULL;
    open_cursor(&at, false);
    return take_batch(&at);
}

static PyObject *split_entries(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct cursor at;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "y*pp", &bytes, &at.matrices, &at.vectors))
        return NULL;
    open_cursor(&at, false);
    at.descriptor = -1, at.offset = 0, at.next = bytes.buf, at.held = bytes.len;
    PyObject *result = take_batch(&at);
    PyBuffer_Release(&bytes);
    return result;
}

static PyObject *read_listed(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct cursor at;
    const char *path;
    PyObject *lines;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(args, "isO!npp", &at.descriptor, &path, &PyList_Type, &lines, &first, &at.matrices,
                          &at.vectors))
        return NULL;
    open_cursor(&at, false), at.offset = 0;
    PyObject *batch = PyList_New(0), *line;
    size_t total = 0;
    while (batch && first < PyList_Size(lines) && (line = PyList_GetItem(lines, first++)))
        if (!add(batch, take_listed(&at, line, path, &total), &total))
            break;
    if (PyErr_Occurred())
        Py_CLEAR(batch);
    return batch;
}

static PyObject *read_value(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct cursor at;
    if (!PyArg_ParseTuple(args, "iLpp", &at.descriptor, &at.offset, &at.matrices, &at.vectors))
        return NULL;
    open_cursor(&at, true);
    look_ahead(&at);
    size_t total = 0;
    PyObject *array = take_value(&at, &total);
    return array || PyErr_Occurred() ? array : Py_NewRef(Py_None);
}

static PyObject *decompress(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer header, data;
    if (!PyArg_ParseTuple(args, "y*y*", &header, &data))
        return NULL;
    const uint8_t *sizes = header.buf;
    bool is_header = header.len == CM_HEADER_BYTES;
    int64_t rows = is_header ? int_at(sizes + 11) : 0, columns = is_header ? int_at(sizes + 15) : 0;
    PyObject *array = NULL;
    float *values;
    if (rows < 1 || columns < 1 || data.len != (KNOT_BYTES + rows) * columns) {
        PyErr_SetString(PyExc_ValueError, "the data does not fit the header");
    } else if ((array = new_array(rows, columns, &values))) {
        PyThreadState *thread = PyEval_SaveThread();
        decode(header.buf, data.buf, values);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&header);
    PyBuffer_Release(&data);
    return array;
}

/* Write the header of an entry, and return its length; 0 if the key or the array is unusual. */
static size_t write_header(const char *key, Py_ssize_t length, const Py_buffer *array, char *header)
{
    if (length < 1 || length > KEY_BYTES || array->ndim < 1 || array->ndim > 2)
        return 0;
    if (array->len < 1 || array->len > INT32_MAX)
        return 0;
    for (Py_ssize_t i = 0; i < length; i++)
        if (!is_key_byte(header[i] = key[i]))
            return 0;
    memcpy(header + length, array->ndim == 2 ? " \0BFM " : " \0BFV ", 6);
    length += 6;
    for (int axis = 0; axis < array->ndim; axis++, length += 5) {
        int32_t size = array->shape[axis];
        header[length] = sizeof size;
        memcpy(header + length + 1, &size, sizeof size);
    }
    return length;
}

static PyObject *entry_header(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected a key and a value");
    if (!PyUnicode_Check(args[0]) || (PyObject *)Py_TYPE(args[1]) != numpy_ndarray)
        Py_RETURN_NONE;
    PyObject *dtype = PyObject_GetAttr(args[1], name_of_dtype);
    bool is_float32 = dtype == numpy_float32;
    Py_XDECREF(dtype);
    Py_ssize_t key_length;
    const char *key = is_float32 ? PyUnicode_AsUTF8AndSize(args[0], &key_length) : NULL;
    Py_buffer array;
    if (!key || PyObject_GetBuffer(args[1], &array, PyBUF_ND)) { /* it is not contiguous */
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    char header[HEADER_BYTES];
    size_t length = write_header(key, key_length, &array, header);
    PyBuffer_Release(&array);
    return length ? PyBytes_FromStringAndSize(header, length) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"read_entries", read_entries, METH_VARARGS,
     "A batch of the usual entries at an offset of a file, perhaps none, and the offset after them."},
    {"split_entries", split_entries, METH_VARARGS, "The same for the start of some bytes."},
    {"read_listed", read_listed, METH_VARARGS,
     "A batch of entries, perhaps none, for an scp's lines from some index on that point into one file."},
    {"read_value", read_value, METH_VARARGS, "The array at an offset of a file, or None if it is unusual."},
    {"decompress", decompress, METH_VARARGS, "The matrix for a CM header and the bytes that follow it."},
    {"entry_header", (PyCFunction)(void (*)(void))entry_header, METH_FASTCALL,
     "What stands before the array's own bytes in a binary archive, or None if the entry is unusual."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_binary", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__binary(void)
{
    PyObject *numpy = PyImport_ImportModule("numpy");
    bool has_all = numpy && (numpy_empty = PyObject_GetAttrString(numpy, "empty")) &&
                   (numpy_ndarray = PyObject_GetAttrString(numpy, "ndarray")) &&
                   (numpy_float32 = PyObject_CallMethod(numpy, "dtype", "s", "float32")) &&
                   (name_of_dtype = PyUnicode_InternFromString("dtype"));
    Py_XDECREF(numpy);
    return has_all ? PyModule_Create(&definition) : NULL;
}
