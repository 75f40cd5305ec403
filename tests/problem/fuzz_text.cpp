// A libFuzzer target for every reader of text; docs/contributing.md has its command. Any text must be refused, or give
// problems whose printed lines read back.
#include <cstdint>
#include <cstdlib>

#include "convolt/error.hpp"
#include "convolt/text.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  convolt::ProblemList list;
  try {
    list = convolt::read_problems({reinterpret_cast<const char*>(data), size}, "input");
  } catch (const convolt::InvalidArgument&) {
    return 0;
  }
  for (const convolt::ListedProblem& listed : list.problems) {
    const convolt::Problem again = convolt::parse_problem(convolt::to_string(listed.problem));
    if (convolt::work(again).flops != convolt::work(listed.problem).flops) std::abort();
  }
  return 0;
}
