/* Starts _target/coverage/python_agent.py in a Python interpreter, and gives it the shared memory.
 *
 * An audit hook (PEP 578) gets us in, whatever the interpreter's options and site modules are.
 * Python's functions are weak symbols here, so no other program is affected, and no headers needed. */
#include "hooks/hooks.h"

#include <fnmatch.h>
#include <string.h>

#include "comparisons.h"
#include "ranges.h"

/* Or one loop would fill the log, and take long over it. */
#define MAX_OPERANDS_PER_SITE 64
/* Other sources of coverage need ranges too. */
#define SPARE_MODULES 64
#define METH_VARARGS 0x01
#define METH_FASTCALL 0x80
#define FILE_INPUT 257
#define RAW_DOMAIN 0

typedef struct PyObject PyObject;

struct method {
    const char *name;
    void *function;
    int flags;
    const char *doc;
};

struct allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *calloc, *realloc;
    void (*free)(void *context, void *block);
};

#define PYTHON extern __attribute__((weak))
PYTHON const unsigned long Py_Version; /* since 3.11 */
PYTHON PyObject _Py_NoneStruct, *PyExc_SystemExit, *PyExc_RuntimeError;
PYTHON int PySys_AddAuditHook(int (*)(const char *, PyObject *, void *), void *),
    Py_IsInitialized(void), PyErr_ExceptionMatches(PyObject *),
    _PyArg_ParseTuple_SizeT(PyObject *, const char *, ...),
    PyDict_SetItemString(PyObject *, const char *, PyObject *);
PYTHON void Py_IncRef(PyObject *), Py_DecRef(PyObject *), PyErr_Clear(void),
    PyErr_SetNone(PyObject *), PyMem_GetAllocator(int, struct allocator *),
    PyMem_SetAllocator(int, struct allocator *);
PYTHON long PyLong_AsLong(PyObject *);
PYTHON PyObject *PyLong_FromLong(long), *PyBytes_FromStringAndSize(const void *, ssize_t),
    *PyDict_New(void), *PyDict_GetItemString(PyObject *, const char *),
    *PyTuple_GetItem(PyObject *, ssize_t), *PyImport_AddModule(const char *),
    *PyModule_GetDict(PyObject *), *PyCFunction_NewEx(struct method *, PyObject *, PyObject *),
    *PyObject_CallFunctionObjArgs(PyObject *, ...), *PyEval_GetFrame(void),
    *PyEval_EvalCode(PyObject *, PyObject *, PyObject *),
    *PyRun_StringFlags(const char *, int, PyObject *, PyObject *, void *);

#define ARGUMENTS(...)                                                                             \
    if (!_PyArg_ParseTuple_SizeT(arguments, __VA_ARGS__))                                          \
    return NULL
#define NATIVE(name, ...)                                                                          \
    static PyObject *name(PyObject *self __attribute__((unused)), __VA_ARGS__)

static struct shared *shared;
static PyObject *log_operand, *instrument_script; /* the agent's */

static PyObject *new_reference(PyObject *object)
{
    Py_IncRef(object);
    return object;
}

#define NONE new_reference(&_Py_NoneStruct)

/* The agent's class `Native` says what each of these does. */

NATIVE(hit, PyObject *const *arguments, ssize_t count __attribute__((unused)))
{
    uint8_t *counter = &shared->map[PyLong_AsLong(arguments[0]) & (MAP_BYTES - 1)];
    *counter += *counter != 255;
    return NONE;
}

NATIVE(operand, PyObject *const *arguments, ssize_t count __attribute__((unused)))
{
    PyObject *value = arguments[0], *site = arguments[1];
    if (!shared->logs_comparisons)
        return new_reference(value);
    uint64_t hash = (uintptr_t)site * 0x9e3779b97f4a7c15 >> 40;
    uint8_t *seen = &shared->comparisons.site_counts[hash % sizeof shared->comparisons.site_counts];
    if (*seen < MAX_OPERANDS_PER_SITE) {
        ++*seen;
        PyObject *result = PyObject_CallFunctionObjArgs(log_operand, value, site, NULL);
        /* The agent can run out of stack, or lose a race for a dict. Anything else was raised by
         * one of the server's signal handlers. */
        if (!result && !PyErr_ExceptionMatches(PyExc_RuntimeError))
            return NULL;
        PyErr_Clear();
        Py_DecRef(result);
    }
    return new_reference(value);
}

NATIVE(log_pair, PyObject *arguments)
{
    int kind;
    const char *first, *second;
    ssize_t sizes[2];
    ARGUMENTS("iy#y#", &kind, &first, &sizes[0], &second, &sizes[1]);
    log_operands(shared, kind, MEMORY(first, sizes[0]), MEMORY(second, sizes[1]));
    return NONE;
}

NATIVE(claim, PyObject *arguments)
{
    unsigned long long key;
    unsigned size;
    const char *path;
    ARGUMENTS("KIy", &key, &size, &path);
    if (shared->module_count >= MAX_MODULES - SPARE_MODULES)
        return NONE;
    struct module *module = claim_range(shared, SOURCE_PYTHON, key, size, size);
    if (!module)
        return NONE;
    strncpy(module->path, path, sizeof module->path - 1);
    return PyLong_FromLong(module->offset);
}

NATIVE(store, PyObject *arguments)
{
    unsigned long long key;
    const char *bytes;
    ssize_t size;
    ARGUMENTS("Ky#", &key, &bytes, &size);
    struct python_store *all = &shared->python_store;
    /* Code can be compiled again. The rest is kept for what counters stand for, by their offset. */
    if (key >= MAP_BYTES && all->used > sizeof all->bytes / 2)
        return NONE;
    uint64_t index = __atomic_fetch_add(&all->count, 1, __ATOMIC_RELAXED);
    uint64_t offset = __atomic_fetch_add(&all->used, size, __ATOMIC_RELAXED);
    if (index < COUNT(all->entries) && offset + size <= sizeof all->bytes) {
        memcpy(all->bytes + offset, bytes, size);
        all->entries[index].key = key;
        all->entries[index].offset = offset;
        __atomic_store_n(&all->entries[index].size, size, __ATOMIC_RELEASE);
    }
    return NONE;
}

NATIVE(load, PyObject *arguments)
{
    unsigned long long key;
    ARGUMENTS("K", &key);
    struct python_store *all = &shared->python_store;
    for (uint64_t i = 0; i < all->count && i < COUNT(all->entries); i++) {
        uint32_t size = __atomic_load_n(&all->entries[i].size, __ATOMIC_ACQUIRE);
        if (size && all->entries[i].key == key)
            return PyBytes_FromStringAndSize(all->bytes + all->entries[i].offset, size);
    }
    return NONE;
}

NATIVE(matches, PyObject *arguments)
{
    const char *name, *pattern;
    ARGUMENTS("yy", &name, &pattern);
    return PyLong_FromLong(!fnmatch(pattern, name, FNM_NOESCAPE));
}

#define METHOD(function, flags) {#function, function, flags, NULL}
static struct method methods[] = {
    METHOD(hit, METH_FASTCALL),  METHOD(operand, METH_FASTCALL), METHOD(log_pair, METH_VARARGS),
    METHOD(claim, METH_VARARGS), METHOD(store, METH_VARARGS),    METHOD(load, METH_VARARGS),
    METHOD(matches, METH_VARARGS),
};

/* The agent is compiled once for each version of Python, and not at each start of the server. */
static const char BOOTSTRAP[] =
    "native = type('Native', (), dict(globals()))\n"
    "import marshal, posix, sys\n"
    "if not (code := load(sys.hexversion)):\n"
    "    with open(posix.environ[b'BACKTALK_PYTHON'], 'rb') as file:\n"
    "        code = marshal.dumps(compile(file.read(), '<backtalk>', 'exec'))\n"
    "    store(sys.hexversion, code)\n"
    "exec(marshal.loads(code), agent := {'__name__': 'backtalk'})\n"
    "log_operand, instrument_script = agent['install'](native)\n";

static void start_agent(void)
{
    PyObject *globals = PyDict_New(); /* never freed: the server's code may run to the very end */
    for (size_t i = 0; i < COUNT(methods); i++)
        PyDict_SetItemString(globals, methods[i].name, PyCFunction_NewEx(&methods[i], NULL, NULL));
    Py_DecRef(PyRun_StringFlags(BOOTSTRAP, FILE_INPUT, globals, globals, NULL));
    PyErr_Clear();
    log_operand = PyDict_GetItemString(globals, "log_operand");
    instrument_script = PyDict_GetItemString(globals, "instrument_script");
}

/* A hook cannot replace the code that is about to run. So this runs the instrumented code, and then
 * raises what it raised, or SystemExit. Being C, it adds no frame to a traceback. */
static int run_script(PyObject *code)
{
    PyObject *instrumented = PyObject_CallFunctionObjArgs(instrument_script, code, NULL);
    if (instrumented == code)
        return 0;
    PyObject *globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    if (instrumented && PyEval_EvalCode(instrumented, globals, globals))
        PyErr_SetNone(PyExc_SystemExit);
    return -1;
}

/* Python frees its record of our hook at its exit, but `-X dev` has by then changed the allocator
 * to one that would abort. So the record is ours, and the allocator is made to pass it by. */
static void *hook_record[8];
static struct allocator pythons_own;

static void *give_record(void *context __attribute__((unused)), size_t size)
{
    return size <= sizeof hook_record ? hook_record : NULL;
}

static void free_unless_record(void *context, void *block)
{
    if (block != hook_record)
        pythons_own.free(context, block);
}

static int is_event(const char *event, const char *name)
{
    const char *rest = after_prefix(event, name); /* strcmp would be logged */
    return rest && !*rest;
}

static int on_event(const char *event, PyObject *arguments, void *unused __attribute__((unused)))
{
    static int has_started, expects_script;
    if (!has_started && Py_IsInitialized() &&
        (is_event(event, "import") || is_event(event, "cpython.run_file"))) {
        has_started = 1;
        start_agent();
    }
    if (is_event(event, "cpython.run_file")) {
        expects_script = instrument_script != NULL;
    } else if (expects_script && is_event(event, "exec") && !PyEval_GetFrame()) {
        expects_script = 0;
        return run_script(PyTuple_GetItem(arguments, 0));
    } else if (is_event(event, "cpython._PySys_ClearAuditHooks")) {
        PyMem_GetAllocator(RAW_DOMAIN, &pythons_own);
        struct allocator changed = pythons_own;
        changed.free = free_unless_record;
        PyMem_SetAllocator(RAW_DOMAIN, &changed);
    }
    return 0;
}

__attribute__((constructor)) static void watch_python(void)
{
    if (!&Py_Version || !PySys_AddAuditHook || !getenv("BACKTALK_PYTHON") ||
        !(shared = shared_memory()))
        return;
    PyMem_GetAllocator(RAW_DOMAIN, &pythons_own);
    struct allocator changed = pythons_own;
    changed.malloc = give_record;
    PyMem_SetAllocator(RAW_DOMAIN, &changed);
    PySys_AddAuditHook(on_event, NULL);
    PyMem_SetAllocator(RAW_DOMAIN, &pythons_own);
}
