// A user's C++ program: a layer norm with enough rows for several threads, and a look for a GPU.
#include <trimtab.h>

#include <cmath>
#include <cstring>
#include <iostream>
#include <vector>

namespace {

bool normalises() {
  const int64_t shape[] = {1024, 256};
  std::vector<float> input(shape[0] * shape[1]), output(input.size());
  for (size_t i = 0; i < input.size(); i++) {
    input[i] = i % 2 ? 7 : 3; // a mean of 5 and a deviation of 2
  }
  const trimtab_tensor x = trimtab_dense(input.data(), TRIMTAB_FLOAT32, 2, shape);
  const trimtab_tensor y = trimtab_dense(output.data(), TRIMTAB_FLOAT32, 2, shape);
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  norm.kind = TRIMTAB_LAYER_NORM;
  trimtab_norm_forward_args args = TRIMTAB_NORM_FORWARD_ARGS_INIT;
  args.x = &x;
  args.y = &y;

  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  bool right = trimtab_norm_forward_workspace(&context, &norm, &args, &context.workspace_bytes) ==
               TRIMTAB_OK;
  std::vector<char> workspace(context.workspace_bytes);
  context.workspace = workspace.data();
  right = right && trimtab_norm_forward(&context, &norm, &args) == TRIMTAB_OK;
  for (size_t i = 0; i < output.size(); i++) {
    right = right && std::fabs(output[i] - (i % 2 ? 1.0F : -1.0F)) < 1e-4F;
  }
  return right;
}

// This starts the CUDA runtime, if the library has one.
bool finds_a_gpu_or_says_why_not() {
  const char *path = nullptr;
  const trimtab_status status = trimtab_code_path({TRIMTAB_CUDA, 0}, &path);
  std::cout << "GPU: " << (status == TRIMTAB_OK ? path : trimtab_last_error()) << '\n';
  return status == TRIMTAB_OK || status == TRIMTAB_UNSUPPORTED;
}

} // namespace

int main() {
  const bool same_version = std::strcmp(trimtab_version(), TRIMTAB_VERSION) == 0;
  return same_version && finds_a_gpu_or_says_why_not() && normalises() ? 0 : 1;
}
