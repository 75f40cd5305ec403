// Keeps a stock, and passes it through a pack's notes.
#include "select/stock.hpp"

#include <algorithm>
#include <sstream>

#include "convolt/error.hpp"
#include "runtime/pack.hpp"
#include "select/fields.hpp"

namespace convolt {

Stock::Stock(const Pack& pack) : kernels_(std::from_range, pack.identities()) {
  std::istringstream lines(pack.notes());
  for (std::string signature, algorithm; std::getline(lines, signature, '\t') && std::getline(lines, algorithm);) {
    try {
      algorithms_[signature].push_back(parse_algorithm(algorithm));
    } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): another version's fields
    }
  }
}

std::string Stock::notes() const {
  std::string text;
  for (const auto& [signature, algorithms] : algorithms_) {
    for (const Algorithm& algorithm : algorithms) text += signature + '\t' + describe(algorithm) + '\n';
  }
  return text;
}

std::size_t Stock::missing(const Program& program) const {
  return std::ranges::count_if(kernels_of(program),
                               [&](const Kernel& one) { return !kernels_.contains(identity(one)); });
}

std::span<const Algorithm> Stock::algorithms(const Signature& signature) const {
  const auto found = algorithms_.find(describe(signature));
  return found == algorithms_.end() ? std::span<const Algorithm>() : found->second;
}

void Stock::add(const Program& program) {
  for (const Kernel& kernel : kernels_of(program)) kernels_.insert(identity(kernel));
}

void Stock::add(const Signature& signature, const Algorithm& algorithm) {
  std::vector<Algorithm>& known = algorithms_[describe(signature)];
  if (!std::ranges::contains(known, algorithm)) known.push_back(algorithm);
}

const Stock* stock_for(Target target) {
  static std::mutex mutex;
  static auto& stocks = *new std::map<const Pack*, Stock>;  // never destroyed: threads may plan at exit
  const Pack* pack = pack_for(target);
  if (pack == nullptr) return nullptr;
  const std::scoped_lock lock(mutex);
  return &stocks.try_emplace(pack, *pack).first->second;
}

std::vector<Algorithm> general_algorithms() {
  std::vector<Algorithm> all;
  for (const bool swapped : {false, true}) {
    for (const int splits : {1, 8, 64, 512}) {
      all.emplace_back(GemmAlgorithm{.splits = splits, .swapped = swapped, .general = true});
    }
  }
  for (const NormSchedule schedule : {NormSchedule::split, NormSchedule::finished}) {
    all.emplace_back(NormAlgorithm{.schedule = schedule, .walk = NormWalk::channels, .unroll = 8, .lanes = 32});
    all.emplace_back(NormAlgorithm{.schedule = schedule, .walk = NormWalk::pixels, .unroll = 8});
  }
  return all;
}

}  // namespace convolt
