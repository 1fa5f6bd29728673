/* The fast host: PyTorch's C++ tensors, an autograd node, and kernels for its dispatcher. It is
 * optional, and is loaded only by the version of PyTorch that it was compiled for. */
extern "C" {
#include "torch/host.h"
}

#include <ATen/EmptyTensor.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>
#include <torch/csrc/utils/object_ptr.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace trimtab {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using torch::autograd::ivalue_list;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
namespace compiled = torch::dynamo::autograd;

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

/* Whether a tracer, a transform or a dispatch mode has added its key. */
bool is_traced() {
  const DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included | c10::default_included_set) != c10::default_included_set;
}

/* Straight from the allocator, unless a mode is there to see a trip through the dispatcher. */
handle empty(trimtab_tensor *wanted) {
  return guarded([&]() -> handle {
    const bool is_cuda = wanted->device.type == TRIMTAB_CUDA;
    const at::Device device(is_cuda ? at::kCUDA : at::kCPU,
                            static_cast<c10::DeviceIndex>(wanted->device.index));
    const c10::DeviceGuard guard(device);
    const auto shape = axes_of(wanted, wanted->shape), strides = axes_of(wanted, wanted->strides);
    const at::ScalarType dtype = DTYPES[wanted->dtype];
    at::TensorBase tensor =
        is_traced() ? at::empty_strided(shape, strides, at::device(device).dtype(dtype))
                    : at::detail::empty_strided_generic(
                          shape, strides,
                          is_cuda ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                                  : c10::GetCPUAllocator(),
                          DispatchKeySet(is_cuda ? DispatchKey::CUDA : DispatchKey::CPU), dtype);
    wanted->data = tensor.mutable_data_ptr();
    return tensor.unsafeReleaseTensorImpl();
  });
}

handle retain(handle tensor) { return shared(tensor).unsafeReleaseTensorImpl(); }
void release(handle tensor) { taken(tensor); }

handle detach(handle tensor) {
  return guarded([&]() -> handle {
    return at::Tensor(shared(tensor).tensor_data()).unsafeReleaseTensorImpl();
  });
}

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

const host HOST = {view,        empty,     retain, release,    detach, divide,    restride, launch,
                   is_recorded, increment, record, is_watched, borrow, to_python, raise};

/* ---- Autograd ---- */

PyObject *tuple_of(const variable_list &tensors) {
  PyObject *tuple = PyTuple_New(static_cast<Py_ssize_t>(tensors.size()));
  for (size_t i = 0; tuple && i < tensors.size(); i++) {
    PyTuple_SET_ITEM(tuple, i, THPVariable_Wrap(tensors[i]));
  }
  return tuple;
}

void derive_in_python(const tape &recorded, unsigned wanted, const variable_list &saved,
                      const variable_list &arrived, variable_list &gradients) {
  pybind11::gil_scoped_acquire lock;
  PyObject *wants = PyTuple_New(static_cast<Py_ssize_t>(gradients.size()));
  for (size_t i = 0; wants && i < gradients.size(); i++) {
    PyTuple_SET_ITEM(wants, i, PyBool_FromLong(wanted >> i & 1));
  }
  const THPObjectPtr given(PyObject_CallFunction(backward_in_python, "y#NNN", &recorded,
                                                 static_cast<Py_ssize_t>(sizeof recorded), wants,
                                                 tuple_of(saved), tuple_of(arrived)));
  if (!given) {
    python_error error;
    error.persist();
    throw python_error(std::move(error));
  }
  for (size_t i = 0; i < gradients.size(); i++) {
    PyObject *item = PyTuple_GET_ITEM(given.get(), i);
    gradients[i] = item == Py_None ? at::Tensor() : THPVariable_Unpack(item);
  }
}

variable_list derive(const tape &recorded, unsigned wanted, const variable_list &saved,
                     const variable_list &arrived) {
  handle held[MOST_RECORDED] = {}, upstream[MOST_RECORDED] = {}, found[MOST_RECORDED];
  std::transform(saved.begin(), saved.end(), held, borrowed);
  std::transform(arrived.begin(), arrived.end(), upstream, borrowed);
  variable_list gradients(recorded.inputs);
  if (c10::GradMode::is_enabled() || is_traced() ||
      path->derive(&HOST, &recorded, wanted, held, upstream, found) != DONE) {
    failure = nullptr;
    derive_in_python(recorded, wanted, saved, arrived, gradients);
  } else {
    std::transform(found, found + recorded.inputs, gradients.begin(), taken);
  }
  return gradients;
}

/* It is written as PyTorch's own nodes are, since torch::autograd::Function costs much more. */
struct Backward : torch::autograd::Node {
  tape recorded;
  std::vector<SavedVariable> saved;
  unsigned saved_outputs = 0;

  std::string name() const override { return "TrimtabBackward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    std::for_each(saved.begin(), saved.end(), std::mem_fn(&SavedVariable::reset_data));
  }

  unsigned wanted() const {
    unsigned mask = 0;
    for (int i = 0; i < recorded.inputs; i++) {
      mask |= task_should_compute_output(i) ? 1U << i : 0;
    }
    return mask;
  }

  variable_list unpacked() {
    variable_list tensors(saved.size());
    for (size_t i = 0; i < saved.size(); i++) {
      tensors[i] = saved[i].unpack(saved_outputs >> i & 1 ? getptr() : nullptr);
    }
    return tensors;
  }

  variable_list apply(variable_list &&arrived) override {
    const std::lock_guard lock(mutex_);
    return derive(recorded, wanted(), unpacked(), arrived);
  }

  /* The rest serves compiled autograd, which takes the tape through Python. */
  std::vector<int64_t> words() const {
    std::vector<int64_t> all(sizeof recorded / sizeof(int64_t));
    std::memcpy(all.data(), &recorded, sizeof recorded);
    return all;
  }

  void compiled_args(compiled::CompiledNodeArgs &args) const override {
    args.collect(words());
    for (size_t i = 0; i < saved.size(); i++) {
      args.collect(saved[i], (saved_outputs >> i & 1) != 0);
    }
  }

  static variable_list apply_packed(const variable_list &arrived, const ivalue_list &arguments) {
    compiled::PackedArgs packed(arguments);
    tape recorded;
    std::memcpy(&recorded, packed.unpack<std::vector<int64_t>>().data(), sizeof recorded);
    const auto wanted = static_cast<unsigned>(packed.unpack<int64_t>());
    return derive(recorded, wanted, packed.unpack<variable_list>(), arrived);
  }

  variable_list apply_with_saved(const variable_list &arrived,
                                 compiled::SwapSavedVariables &swap) override {
    std::for_each(saved.begin(), saved.end(), [&](SavedVariable &each) { swap.before(each); });
    compiled::PackedArgs packed;
    packed.pack(words());
    packed.pack(static_cast<int64_t>(wanted()));
    packed.pack(unpacked());
    std::vector<at::TypePtr> schema;
    for (const c10::IValue &each : packed.vec()) {
      schema.push_back(each.type());
    }
    const auto &python = compiled::getPyCompilerInterface();
    const auto metadata =
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    variable_list gradients = python->call_function(
        swap.get_py_compiler(), "apply_functional",
        python->bind_function(swap.get_py_compiler(), name(), apply_packed, schema, true, false),
        arrived, packed.vec(), metadata);
    std::for_each(saved.begin(), saved.end(), [&](SavedVariable &each) { swap.after(each); });
    return gradients;
  }
};

/* Older versions of PyTorch hold their nodes in a std::shared_ptr. */
template <class Node, class Holder = decltype(torch::autograd::Edge::function)> auto make_node() {
  if constexpr (requires { typename Holder::weak_type; }) {
    return std::shared_ptr<Node>(new Node, [](Node *node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>();
  }
}

/* Nor do they have these hooks. */
void announce(const auto &node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) {
    fire_node_creation_hooks(node);
  }
}

bool record(const recording *made) {
  return guarded([&] {
    const auto node = make_node<Backward>();
    node->recorded = made->tape;
    torch::autograd::edge_list edges(made->tape.inputs);
    for (size_t i = 0; i < edges.size(); i++) {
      if (made->input[i]) {
        edges[i] = torch::autograd::impl::gradient_edge(shared(made->input[i]));
      }
    }
    node->set_next_edges(std::move(edges));
    const handle *outputs_end = made->output + made->outputs;
    std::for_each(made->output, outputs_end,
                  [&](handle output) { torch::autograd::set_history(shared(output), node); });
    node->saved.reserve(made->saved_count);
    for (int i = 0; i < made->saved_count; i++) {
      const bool is_output =
          made->saved[i] && std::find(made->output, outputs_end, made->saved[i]) != outputs_end;
      node->saved_outputs |= is_output ? 1U << i : 0;
      node->saved.emplace_back(shared(made->saved[i]), is_output);
    }
    announce(node);
    return true;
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
