/* A library for onnxruntime with one operator on floats: DOMAIN.Scale(x) = x * FACTOR.

   The wheel has no headers. But the C API is a table of functions that only grows at its end, so
   their places in it are enough. */

#include <stddef.h>
#include <stdint.h>

enum {
    CreateCustomOpDomain = 26,
    CustomOpDomain_Add = 27,
    AddCustomOpDomain = 28,
    GetTensorMutableData = 51,
    GetDimensionsCount = 61,
    GetDimensions = 62,
    GetTensorShapeElementCount = 64,
    GetTensorTypeAndShape = 65,
    KernelContext_GetInput = 90,
    KernelContext_GetOutput = 91,
    ReleaseTensorTypeAndShapeInfo = 99,
};
enum { API_VERSION = 8, FLOAT_TENSOR = 1, REQUIRED = 0, MAX_RANK = 16 };

typedef void (*Function)(void);
static const Function *api;
#define API(name, ...) ((void *(*)(__VA_ARGS__))api[name])

static void compute(void *kernel, void *context) {
    void *x, *y, *info;
    float *from, *to;
    size_t rank, count;
    int64_t sizes[MAX_RANK];
    API(KernelContext_GetInput, void *, size_t, void **)(context, 0, &x);
    API(GetTensorTypeAndShape, void *, void **)(x, &info);
    API(GetDimensionsCount, void *, size_t *)(info, &rank);
    API(GetDimensions, void *, int64_t *, size_t)(info, sizes, rank);
    API(GetTensorShapeElementCount, void *, size_t *)(info, &count);
    API(ReleaseTensorTypeAndShapeInfo, void *)(info);
    API(KernelContext_GetOutput, void *, size_t, int64_t *, size_t, void **)
    (context, 0, sizes, rank, &y);
    API(GetTensorMutableData, void *, float **)(x, &from);
    API(GetTensorMutableData, void *, float **)(y, &to);
    for (size_t n = 0; n < count; n++) to[n] = from[n] * FACTOR;
}

static void *create(void *op, void *table, void *info) { return op; }
static void destroy(void *kernel) {}
static const char *name(void *op) { return "Scale"; }
static const char *any_provider(void *op) { return NULL; }
static int type(void *op, size_t index) { return FLOAT_TENSOR; }
static int need(void *op, size_t index) { return REQUIRED; }
static size_t one(void *op) { return 1; }

/* An OrtCustomOp of that version, with room for the fields of later ones. */
static struct {
    uint32_t version;
    Function functions[64];
} scale = {API_VERSION,
           {(Function)create, (Function)name, (Function)any_provider, (Function)type, (Function)one,
            (Function)type, (Function)one, (Function)compute, (Function)destroy,
            (Function)need, (Function)need}};

void *RegisterCustomOps(void *options, const Function *(*const *get_api)(uint32_t)) {
    void *domain;
    api = (*get_api)(API_VERSION);
    API(CreateCustomOpDomain, const char *, void **)(DOMAIN, &domain);
    API(CustomOpDomain_Add, void *, void *)(domain, &scale);
    return API(AddCustomOpDomain, void *, void *)(options, domain);
}
