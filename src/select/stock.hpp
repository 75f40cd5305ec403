// What runs without a compiler: a pack's kernels, and the algorithms that they were made for.
#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "convolt/algorithm.hpp"
#include "runtime/program.hpp"

namespace convolt {

class Pack;

/// Sizes are run-time arguments, so an algorithm that was packed for one problem may serve any other of its signature.
class Stock {
 public:
  Stock() = default;
  explicit Stock(const Pack& pack);

  /// For a pack to keep: a line for each algorithm, after its signature and a tab.
  std::string notes() const;

  std::size_t kernels() const { return kernels_.size(); }
  /// How many of the program's kernels are not here.
  std::size_t missing(const Program& program) const;
  std::span<const Algorithm> algorithms(const Signature& signature) const;

  void add(const Program& program);
  void add(const Signature& signature, const Algorithm& algorithm);

 private:
  std::unordered_set<std::string> kernels_;                   // identities
  std::map<std::string, std::vector<Algorithm>> algorithms_;  // by their signature's description
};

/// That of the target's pack, or null.
const Stock* stock_for(Target target);

/// The last resort where there is no compiler. A few kernels serve these, whatever the filter, stride and channels.
std::vector<Algorithm> general_algorithms();

}  // namespace convolt
