// Lays operands out between fences, fills them on the device, and runs and times what is given.
#include "check/rig.hpp"

#include <algorithm>
#include <array>

#include "check/elements.hpp"

namespace convolt {
namespace {

constexpr std::int64_t fence_bytes = 4096;
constexpr std::int64_t most_copies = 32;
constexpr std::int64_t caches_to_fill = 3;

std::int64_t bytes_of(const Operand& operand) { return operand.view.span() * size_of(operand.dtype); }

}  // namespace

Subject subject_of(const Plan& plan) {
  return {[plan](const Bindings& bindings, Stream stream) { plan.run(bindings.operands, bindings.workspace, stream); },
          plan.workspace_size()};
}

void Rig::load(const Problem& problem, const std::function<Expectation()>& expect) {
  const std::vector<Operand> operands = convolt::operands(problem);
  const auto misalignment = [](const Operand& operand) { return operand.view.alignment % 16; };  // the worst allowed
  const auto room = [&](const Operand& operand) {
    return (misalignment(operand) + bytes_of(operand) + 2 * fence_bytes - 1) / fence_bytes * fence_bytes;
  };
  copy_bytes_ = fence_bytes;
  for (const Operand& operand : operands) copy_bytes_ += room(operand);
  const bool gpu = device_.kind == DeviceKind::cuda || device_.kind == DeviceKind::hip;
  const std::int64_t cold_bytes = caches_to_fill * backend_.chip().cache_bytes;
  copies_ = gpu ? std::min((cold_bytes + copy_bytes_ - 1) / copy_bytes_, most_copies) : 1;
  copies_ = std::max<std::int64_t>(copies_, 1);
  copied_ = false;

  starts_.clear();
  unfenced_.clear();
  std::byte* next = fenced_ ? reserve(arena_, copies_ * copy_bytes_) + fence_bytes : nullptr;
  if (fenced_) backend_.fill(arena_.data(), poison_byte, copy_bytes_);
  for (const Operand& operand : operands) {
    if (!fenced_) next = reserve(unfenced_.emplace_back(), misalignment(operand) + bytes_of(operand));
    starts_.push_back(next + misalignment(operand));
    if (fenced_) next += room(operand);
  }
  expectation_ = expect();
  for (int operand = 0; operand < std::ssize(operands); ++operand) {
    if (operands[operand].access == Access::read && expectation_->home(operand) == operand) fill(operand);
  }
}

Verdict Rig::check(const Subject& subject) {
  const std::vector<Operand>& operands = expectation_->operands();
  const auto workspace_bytes = static_cast<std::int64_t>(subject.workspace);
  const std::int64_t fence = fenced_ ? fence_bytes : 0;
  std::byte* workspace = reserve(workspace_, workspace_bytes + 2 * fence) + fence;
  struct Region {
    std::string_view name;
    std::byte* start;
    std::int64_t bytes;
  };
  std::vector<Region> regions{{"the workspace", workspace, workspace_bytes}};
  for (int operand = 0; operand < std::ssize(operands); ++operand) {
    if (operands[operand].access != Access::read) {
      regions.push_back({operands[operand].name, address(operand), bytes_of(operands[operand])});
    }
  }
  for (const auto& [name, start, bytes] : regions)
    if (bytes + fence > 0) backend_.fill(start - fence, poison_byte, bytes + 2 * fence);
  for (int operand = 0; operand < std::ssize(operands); ++operand) {
    if (operands[operand].access != Access::read) fill(operand);
  }

  subject.run({addresses(0), workspace_bytes > 0 ? workspace : nullptr}, {});
  backend_.synchronize({});

  Verdict verdict = expectation_->judge([&](int operand, std::int64_t offset, std::span<std::byte> destination) {
    backend_.copy(destination.data(), address(operand) + offset, destination.size());
  });
  for (const auto& [name, start, bytes] : regions) {
    if (fenced_ && !intact(start - fence_bytes)) verdict.fault = std::string(name) + " was written before its start";
    if (fenced_ && !intact(start + bytes)) verdict.fault = std::string(name) + " was written past its end";
  }
  return verdict;
}

std::vector<double> Rig::time(const Subject& subject, int samples, bool glance) {
  if (!glance) make_copies();
  std::vector<std::vector<const void*>> copies;
  for (std::int64_t copy = 0; copy < (glance ? 1 : copies_); ++copy) copies.push_back(addresses(copy));
  std::byte* workspace = reserve(workspace_, static_cast<std::int64_t>(subject.workspace));
  std::vector<double> times = backend_.time(
      [&](Stream stream) {
        for (const auto& copy : copies) subject.run({copy, workspace}, stream);
      },
      samples);
  for (double& time : times) time /= static_cast<double>(copies.size());
  return times;
}

std::byte* Rig::reserve(Buffer& buffer, std::int64_t bytes) {
  const auto size = static_cast<std::int64_t>(buffer.size());
  if (size < bytes || (size > bytes && !fenced_)) {
    buffer = {};
    buffer = Buffer(device_, bytes);
  }
  return static_cast<std::byte*>(buffer.data());
}

std::byte* Rig::address(int operand, std::int64_t copy) const {
  return starts_[expectation_->home(operand)] + copy * copy_bytes_;
}

std::vector<const void*> Rig::addresses(std::int64_t copy) const {
  std::vector<const void*> all;
  for (int operand = 0; operand < std::ssize(starts_); ++operand) all.push_back(address(operand, copy));
  return all;
}

/// Doubles what is filled until `bytes` are, so that gigabytes take some twenty copies within the device.
void Rig::repeat(std::byte* start, std::int64_t filled, std::int64_t bytes) {
  for (; filled < bytes; filled *= 2) backend_.copy(start + filled, start, std::min(filled, bytes - filled));
}

void Rig::fill(int operand) {
  const std::vector<std::byte>& pattern = expectation_->pattern(operand);
  const std::int64_t bytes = bytes_of(expectation_->operands()[operand]);
  if (bytes == 0 || std::ranges::count(pattern, std::byte{poison_byte}) == std::ssize(pattern)) return;
  backend_.copy(address(operand), pattern.data(), pattern.size());
  repeat(address(operand), std::ssize(pattern), bytes);
}

bool Rig::intact(const std::byte* fence) {
  std::array<unsigned char, fence_bytes> bytes{};
  backend_.copy(bytes.data(), fence, bytes.size());
  return std::ranges::count(bytes, poison_byte) == fence_bytes;
}

void Rig::make_copies() {
  if (!copied_) repeat(static_cast<std::byte*>(arena_.data()), copy_bytes_, copies_ * copy_bytes_);
  copied_ = true;
}

Verdict check(const Plan& plan, const CheckOptions& options) {
  Rig rig(plan.device());
  rig.load(plan.problem(), options);
  return rig.check(subject_of(plan));
}

}  // namespace convolt
