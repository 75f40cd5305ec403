// Which of a problem's candidates to try.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "select/choice.hpp"

namespace convolt {

struct Selection {
  static constexpr int all = std::numeric_limits<int>::max();

  /// Each is `FAMILY field=value ...`. It picks the candidates that have those fields; if none has, it sets them.
  std::vector<std::string> algorithms;
  int each_family = 0;  // how many of its best; 0 asks for the one best of all
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();
};

/// Best first. Asked for nothing special, it is what a plan would choose. It is empty if the families asked for refuse
/// the problem, and throws if they take it but not with those fields.
std::vector<Choice> select_choices(const Problem& problem, const Chip& chip, const Selection& selection);

/// Keeps the choices that need only the `most` kernels which serve the most problems well; all, if that is 0. Each list
/// is one problem's, best first. Returns which lists this has emptied.
std::vector<bool> limit_kernels(std::vector<std::vector<Choice>>& lists, std::size_t most);

}  // namespace convolt
