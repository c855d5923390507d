// A C++17 wrapper for cuship/jit.h. Failures are thrown as cuship::jit::Error.
#pragma once

#include <cuship/jit.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace cuship::jit {

class Error : public std::runtime_error {
 public:
  explicit Error(int status) : std::runtime_error(cuship_jit_last_error()), status_(status) {}
  int status() const noexcept { return status_; }

 private:
  int status_;
};

namespace detail {
inline void check(int status) {
  if (status != CUSHIP_JIT_OK) throw Error(status);
}

// Takes a dim3 without needing CUDA's headers.
struct Shape {
  Shape(uint32_t count) : x(count), y(1), z(1) {}
  template <typename Dim3, typename = decltype(Dim3::z)>
  Shape(const Dim3& shape) : x(shape.x), y(shape.y), z(shape.z) {}
  uint32_t x, y, z;
};
}  // namespace detail

// A kernel, a value for each of its parameters, and perhaps source code for some of its slots.
class Request {
 public:
  explicit Request(std::string kernel) : kernel_(std::move(kernel)) {}
  Request& with(std::string parameter, std::string value) { return add(CUSHIP_JIT_PARAMETER, parameter, value); }
  Request& with_source(std::string slot, std::string source) { return add(CUSHIP_JIT_SOURCE, slot, source); }
  Request& with_compile_option(std::string option) { return add(CUSHIP_JIT_COMPILE_OPTION, "", option); }

 private:
  friend class Library;
  struct Choice {
    int kind;
    std::string name, value;
  };

  Request& add(int kind, const std::string& name, const std::string& value) {
    choices_.push_back({kind, name, value});
    return *this;
  }

  std::vector<cuship_jit_choice> raw() const {
    std::vector<cuship_jit_choice> raw;
    for (const Choice& choice : choices_) raw.push_back({choice.kind, choice.name.c_str(), choice.value.c_str()});
    return raw;
  }

  std::string kernel_;
  std::vector<Choice> choices_;
};

struct Launch : cuship_jit_launch {
  Launch(uint32_t blocks, uint32_t threads, void* stream = nullptr)
      : cuship_jit_launch{{blocks, 1, 1}, {threads, 1, 1}, {0, 0, 0}, 0, false, stream} {}

  // The arguments of <<<grid, block, shared_bytes, stream>>>. Each shape is a dim3 or a number.
  Launch(detail::Shape grid, detail::Shape block, size_t shared_bytes, void* stream)
      : cuship_jit_launch{{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, {0, 0, 0},
                          static_cast<uint32_t>(shared_bytes), false, stream} {}

  // With two numbers, a third argument is the stream, as above.
  template <typename Grid, typename Block,
            typename = std::enable_if_t<!(std::is_convertible_v<Grid, uint32_t> && std::is_convertible_v<Block, uint32_t>)>>
  Launch(const Grid& grid, const Block& block, size_t shared_bytes = 0) : Launch(grid, block, shared_bytes, nullptr) {}
};

class Kernel {
 public:
  template <typename... Arguments>
  void launch(const cuship_jit_launch& launch, const Arguments&... arguments) const {
    static_assert((std::is_trivially_copyable_v<Arguments> && ...), "a kernel's arguments are copied as bytes");
    const cuship_jit_arg raw[] = {{&arguments, sizeof arguments}..., {nullptr, 0}};
    detail::check(cuship_jit_launch_kernel(kernel_.get(), &launch, raw, sizeof...(arguments)));
  }

  // A __device__ or __constant__ variable, such as "ns::table". Each linked kernel has a copy of its own.
  cuship_jit_variable variable(const std::string& name) const {
    cuship_jit_variable variable{};
    detail::check(cuship_jit_get_variable(kernel_.get(), name.c_str(), &variable));
    return variable;
  }

  // The CUkernel.
  void* handle() const noexcept { return cuship_jit_kernel_handle(kernel_.get()); }

 private:
  friend class Library;
  explicit Kernel(cuship_jit_kernel* kernel) : kernel_(kernel, cuship_jit_release_kernel) {}
  std::shared_ptr<cuship_jit_kernel> kernel_;
};

// `cache_directory` may be null for the default, or "" for no cache on disk.
class Library {
 public:
  static Library from_file(const std::string& path, const char* cache_directory = nullptr) {
    cuship_jit_library* library;
    detail::check(cuship_jit_open_file(path.c_str(), cache_directory, &library));
    return Library(library);
  }

  // The bytes must outlive the library.
  static Library from_bytes(const void* bytes, size_t size, const char* cache_directory = nullptr) {
    cuship_jit_library* library;
    detail::check(cuship_jit_open_bytes(bytes, size, cache_directory, &library));
    return Library(library);
  }

  Kernel kernel(const Request& request) const {
    cuship_jit_kernel* kernel;
    auto choices = request.raw();
    detail::check(cuship_jit_get_kernel(library_.get(), request.kernel_.c_str(), choices.data(), choices.size(), &kernel));
    return Kernel(kernel);
  }

  void prelink(const Request& request, uint32_t sm) const {
    auto choices = request.raw();
    detail::check(cuship_jit_prelink(library_.get(), request.kernel_.c_str(), choices.data(), choices.size(), sm));
  }

  // Starts to link every combination that completes the request. An `sm` of 0 is the GPU of this thread's context.
  void link_in_background(const Request& request, uint32_t sm = 0) const {
    auto choices = request.raw();
    detail::check(cuship_jit_link_in_background(library_.get(), request.kernel_.c_str(), choices.data(), choices.size(), sm));
  }

  void wait_for_links() const { detail::check(cuship_jit_wait_for_links(library_.get())); }

  uint64_t link_count() const noexcept { return cuship_jit_link_count(library_.get()); }

 private:
  explicit Library(cuship_jit_library* library) : library_(library, cuship_jit_close) {}
  std::shared_ptr<cuship_jit_library> library_;
};

}  // namespace cuship::jit
