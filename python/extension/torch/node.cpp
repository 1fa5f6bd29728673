/* The fast host: PyTorch's C++ tensors, an autograd node, and kernels for its dispatcher. It is
 * optional, and is loaded only by the version of PyTorch that it was compiled for. */
extern "C" {
#include "torch/host.h"
}

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/record_function.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/object_ptr.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace trimtab {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

const call_path *path;
PyObject *backward_in_python;
thread_local std::exception_ptr failure;

/* In the order of trimtab_dtype. */
constexpr std::array DTYPES = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                               at::kInt,   at::kLong,   at::kBool, at::kChar};

/* ---- Tensors. A handle is a TensorImpl. ---- */

using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

c10::TensorImpl *impl_of(handle tensor) { return static_cast<c10::TensorImpl *>(tensor); }

at::Tensor shared(handle tensor) {
  return tensor ? at::Tensor(Pointer::reclaim_copy(impl_of(tensor))) : at::Tensor();
}

at::Tensor taken(handle tensor) {
  return tensor ? at::Tensor(Pointer::reclaim(impl_of(tensor))) : at::Tensor();
}

handle borrowed(const at::Tensor &tensor) {
  return tensor.defined() ? tensor.unsafeGetTensorImpl() : nullptr;
}

/* No exception may cross the C frames above. */
template <class Work> auto guarded(Work work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (...) {
    failure = std::current_exception();
    return {};
  }
}

bool has_tangent(handle tensor) {
  const auto *meta = static_cast<torch::autograd::AutogradMeta *>(impl_of(tensor)->autograd_meta());
  return meta && (meta->fw_grad_ || meta->is_view_) && shared(tensor)._fw_grad(0).defined();
}

bool view(handle tensor, trimtab_tensor *described) {
  constexpr DispatchKeySet PLAIN({DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::AutogradCPU,
                                  DispatchKey::AutogradCUDA, DispatchKey::ADInplaceOrView,
                                  DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA});
  return guarded([&] {
    const c10::TensorImpl &impl = *impl_of(tensor);
    const auto dtype = std::find(DTYPES.begin(), DTYPES.end(), impl.dtype().toScalarType());
    if ((impl.key_set() | PLAIN) != PLAIN || dtype == DTYPES.end() || !impl.has_storage() ||
        impl.dim() > TRIMTAB_MAX_RANK || has_tangent(tensor)) {
      return false;
    }
    described->size = sizeof *described;
    described->dtype = static_cast<trimtab_dtype>(dtype - DTYPES.begin());
    described->device = impl.is_cuda() ? trimtab_device{TRIMTAB_CUDA, impl.device().index()}
                                       : trimtab_device{TRIMTAB_CPU, 0};
    described->rank = static_cast<int32_t>(impl.dim());
    std::copy_n(impl.sizes().begin(), described->rank, described->shape);
    std::copy_n(impl.strides().begin(), described->rank, described->strides);
    described->data = impl_of(tensor)->mutable_data();
    return impl.is_empty() || (impl.storage().data() &&
                               reinterpret_cast<uintptr_t>(described->data) % impl.itemsize() == 0);
  });
}

at::IntArrayRef axes_of(const trimtab_tensor *tensor, const int64_t *values) {
  return {values, static_cast<size_t>(tensor->rank)};
}

handle empty(trimtab_tensor *wanted) {
  return guarded([&]() -> handle {
    const bool is_cuda = wanted->device.type == TRIMTAB_CUDA;
    const at::Device device(is_cuda ? at::kCUDA : at::kCPU,
                            static_cast<c10::DeviceIndex>(is_cuda ? wanted->device.index : -1));
    at::Tensor tensor =
        at::empty_strided(axes_of(wanted, wanted->shape), axes_of(wanted, wanted->strides),
                          DTYPES[wanted->dtype], at::kStrided, device, false);
    wanted->data = tensor.mutable_data_ptr();
    return tensor.unsafeReleaseTensorImpl();
  });
}

handle retain(handle tensor) { return shared(tensor).unsafeReleaseTensorImpl(); }
void release(handle tensor) { taken(tensor); }

handle divide(handle tensor, int64_t divisor) {
  return guarded([&]() -> handle { return shared(tensor).div(divisor).unsafeReleaseTensorImpl(); });
}

handle restride(handle tensor, const trimtab_tensor *wanted) {
  return guarded([&]() -> handle {
    return shared(tensor)
        .as_strided(axes_of(wanted, wanted->shape), axes_of(wanted, wanted->strides))
        .unsafeReleaseTensorImpl();
  });
}

void launch(const char *name, void (*work)(void *), void *state) {
  PyThreadState *thread = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  {
    RECORD_FUNCTION(name, c10::ArrayRef<const c10::IValue>{});
    work(state);
  }
  if (thread) {
    PyEval_RestoreThread(thread);
  }
}

bool is_recorded(handle tensor) {
  return impl_of(tensor)->requires_grad() && c10::GradMode::is_enabled();
}

bool increment(handle counter) {
  return guarded([&] { return shared(counter).add_(1).defined(); });
}

/* Whether a tracer, a transform or a dispatch mode has added its key. */
bool is_traced() {
  const DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included | c10::default_included_set) != c10::default_included_set;
}

bool is_watched() {
  return is_traced() || at::impl::torch_function_mode_enabled() ||
         at::SavedTensorDefaultHooks::get_hooks().has_value();
}

handle borrow(PyObject *object) {
  return THPVariable_CheckExact(object) ? borrowed(THPVariable_Unpack(object)) : nullptr;
}

PyObject *to_python(handle tensor) {
  PyObject *object = guarded([&] { return THPVariable_Wrap(shared(tensor)); });
  return object || PyErr_Occurred() ? object : PyErr_NoMemory();
}

void raise() { torch::translate_exception_to_python(std::exchange(failure, nullptr)); }

bool record(const recording *made);

const host HOST = {view,        empty,     retain, release,    divide, restride,  launch,
                   is_recorded, increment, record, is_watched, borrow, to_python, raise};

} // namespace

/* ---- Autograd ---- */

struct Pass : torch::autograd::Function<Pass> {
  /* Of a recording's inputs, the node has those that are present. */
  struct Memory {
    tape recorded;
    unsigned present;

    /* Compiled autograd takes it through Python, as text. */
    std::string as_text() const {
      const auto *bytes = reinterpret_cast<const uint8_t *>(this);
      std::string text(2 * sizeof *this, '\0');
      std::transform(bytes, bytes + sizeof *this, text.begin(), [](uint8_t b) { return b & 15; });
      std::transform(bytes, bytes + sizeof *this, text.begin() + sizeof *this,
                     [](uint8_t b) { return b >> 4; });
      return text;
    }

    void read(const char *text) {
      std::transform(text, text + sizeof *this, text + sizeof *this,
                     reinterpret_cast<uint8_t *>(this),
                     [](char low, char high) { return high << 4 | low; });
    }
  };

  static variable_list forward(AutogradContext *ctx, at::TensorList, const recording *made) {
    Memory memory;
    std::memset(&memory, 0, sizeof memory);
    std::memcpy(&memory.recorded, &made->tape, sizeof made->tape);
    variable_list saved(MOST_RECORDED), outputs;
    for (int i = 0; i < MOST_RECORDED; i++) {
      memory.present |= made->input[i] ? 1U << i : 0;
      saved[i] = shared(made->saved[i]);
      if (made->output[i]) {
        outputs.push_back(shared(made->output[i]));
      }
    }
    ctx->set_materialize_grads(false);
    ctx->save_for_backward(std::move(saved));
    ctx->saved_data.emplace("tape", memory.as_text());
    return outputs;
  }

  static variable_list backward(AutogradContext *ctx, const variable_list &arrived) {
    Memory memory;
    memory.read(ctx->saved_data.begin()->second.toStringRef().data());
    const variable_list saved = ctx->get_saved_variables();
    handle held[MOST_RECORDED], upstream[MOST_RECORDED], found[MOST_RECORDED];
    unsigned wanted = 0;
    for (size_t i = 0, edge = 0; i < MOST_RECORDED; i++) {
      held[i] = borrowed(saved[i]);
      upstream[i] = i < arrived.size() ? borrowed(arrived[i]) : nullptr;
      wanted |= (memory.present >> i & 1) && ctx->needs_input_grad(edge++) ? 1U << i : 0;
    }
    if (c10::GradMode::is_enabled() || is_traced() ||
        path->derive(&HOST, &memory.recorded, wanted, held, upstream, found) != DONE) {
      failure = nullptr;
      in_python(memory.recorded, wanted, saved, arrived, found);
    }
    variable_list gradients;
    gradients.reserve(MOST_RECORDED + 1);
    for (size_t i = 0; i < MOST_RECORDED; i++) {
      at::Tensor gradient = taken(found[i]);
      if (memory.present >> i & 1) {
        gradients.push_back(std::move(gradient));
      }
    }
    gradients.emplace_back(); /* for the recording */
    return gradients;
  }

  static PyObject *tuple_of(const variable_list &tensors) {
    PyObject *tuple = PyTuple_New(static_cast<Py_ssize_t>(tensors.size()));
    for (size_t i = 0; tuple && i < tensors.size(); i++) {
      PyTuple_SET_ITEM(tuple, i, THPVariable_Wrap(tensors[i]));
    }
    return tuple;
  }

  static void in_python(const tape &recorded, unsigned wanted, const variable_list &saved,
                        const variable_list &arrived, handle *found) {
    pybind11::gil_scoped_acquire lock;
    const auto wants = [=](int input) { return wanted >> input & 1 ? Py_True : Py_False; };
    const THPObjectPtr given(PyObject_CallFunction(
        backward_in_python, "y#(OOOO)NN", &recorded, static_cast<Py_ssize_t>(sizeof recorded),
        wants(0), wants(1), wants(2), wants(3), tuple_of(saved), tuple_of(arrived)));
    if (!given) {
      python_error error;
      error.persist();
      throw python_error(std::move(error));
    }
    for (Py_ssize_t i = 0; i < MOST_RECORDED; i++) {
      PyObject *item =
          i < PyTuple_GET_SIZE(given.get()) ? PyTuple_GET_ITEM(given.get(), i) : Py_None;
      found[i] = item == Py_None ? nullptr : retain(borrowed(THPVariable_Unpack(item)));
    }
  }
};

namespace {

bool record(const recording *made) {
  return guarded([&] {
    c10::SmallVector<at::Tensor, MOST_RECORDED> inputs;
    for (handle input : made->input) {
      if (input) {
        inputs.push_back(shared(input));
      }
    }
    return !Pass::apply(at::TensorList(inputs), made).empty();
  });
}

/* ---- The dispatcher ---- */

void read(const c10::IValue &given, value &to) {
  to.type = ODD;
  if (given.isTensor()) {
    to.tensor = borrowed(given.toTensor());
    to.type = to.tensor ? TENSOR : NOTHING;
  } else if (given.isNone()) {
    to.type = NOTHING;
  } else if (given.isBool() || given.isInt()) {
    to.whole = given.isBool() ? given.toBool() : given.toInt();
    to.type = given.isBool() ? FLAG : WHOLE;
  } else if (given.isDouble()) {
    to.fraction = given.toDouble(), to.type = FRACTION;
  } else if (given.isString()) {
    to.text = given.toStringRef().c_str(), to.type = TEXT;
  } else if (given.isList() && given.toListRef().size() <= TRIMTAB_MAX_RANK) {
    to.type = given.isBoolList() ? FLAGS : WHOLES, to.count = 0;
    for (const c10::IValue &item : given.toListRef()) {
      to.items[to.count++] = item.isBool() ? item.toBool() : item.isInt() ? item.toInt() : 0;
      to.type = item.isBool() || item.isInt() ? to.type : ODD;
    }
  }
}

/* Takes the calls on plain tensors, and leaves the others to the kernel that Python registered. */
struct Operator : c10::OperatorKernel {
  Operator(const void *chosen, bool records) : kernel(chosen), is_autograd(records) {}

  void operator()(const c10::OperatorHandle &op, DispatchKeySet, torch::jit::Stack *stack) const {
    const size_t count = op.schema().arguments().size(), returns = op.schema().returns().size();
    value arguments[MOST_PARAMETERS];
    for (size_t i = 0; i < count; i++) {
      read((*stack)[stack->size() - count + i], arguments[i]);
    }
    handle outputs[MOST_OUTPUTS];
    const outcome result = is_traced()
                               ? DECLINED
                               : path->operate(&HOST, kernel, arguments, static_cast<int>(count),
                                               is_autograd, outputs);
    const std::exception_ptr reason = std::exchange(failure, nullptr);
    if (result == FAILED) {
      std::rethrow_exception(reason);
    }
    if (result == DECLINED) {
      op.callBoxedForDispatchKey(
          is_autograd ? DispatchKey::Autograd : DispatchKey::CompositeExplicitAutograd, *stack);
      return;
    }
    std::array<at::Tensor, MOST_OUTPUTS> results;
    std::transform(outputs, outputs + returns, results.begin(), taken);
    const auto beside = std::find_if(arguments, arguments + count,
                                     [](const value &each) { return each.type == TENSOR; });
    const auto absent = at::device(impl_of(beside->tensor)->device()).dtype(at::kByte);
    torch::jit::drop(*stack, count);
    for (size_t i = 0; i < returns; i++) {
      stack->emplace_back(results[i].defined() ? std::move(results[i])
                                               : at::empty_strided({0}, {1}, absent));
    }
  }

  const void *kernel;
  bool is_autograd;
};

PyObject *implement(PyObject *, PyObject *args) {
  HANDLE_TH_ERRORS
  const char *name;
  PyObject *capsule;
  const void *kernel = PyArg_ParseTuple(args, "sO", &name, &capsule)
                           ? PyCapsule_GetPointer(capsule, "kernel")
                           : nullptr;
  if (!kernel) {
    return nullptr;
  }
  /* It is never destroyed, since the dispatcher may go first. */
  static auto *library =
      new torch::Library(torch::Library::FRAGMENT, "trimtab", std::nullopt, __FILE__, __LINE__);
  for (const DispatchKey key :
       {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA}) {
    const bool is_autograd = key != DispatchKey::CPU && key != DispatchKey::CUDA;
    library->impl(name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                                 std::make_unique<Operator>(kernel, is_autograd))));
  }
  Py_RETURN_NONE;
  END_HANDLE_TH_ERRORS
}

PyObject *attach(PyObject *, PyObject *args) {
  PyObject *capsule;
  if (!PyArg_ParseTuple(args, "OO", &capsule, &backward_in_python)) {
    return nullptr;
  }
  Py_INCREF(backward_in_python);
  path = static_cast<const call_path *>(PyCapsule_GetPointer(capsule, "call_path"));
  return path ? PyCapsule_New(const_cast<host *>(&HOST), "host", nullptr) : nullptr;
}

PyMethodDef functions[] = {{"attach", attach, METH_VARARGS, nullptr},
                           {"implement", implement, METH_VARARGS, nullptr},
                           {nullptr, nullptr, 0, nullptr}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_node", nullptr, -1, functions};

} // namespace
} // namespace trimtab

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*): Python chooses the name
PyMODINIT_FUNC PyInit__node() { return PyModule_Create(&trimtab::definition); }
