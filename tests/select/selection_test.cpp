// Spending a budget of kernels.
#include "check/selection.hpp"

#include <gmock/gmock.h>

namespace convolt {
namespace {

using testing::ElementsAre;

Choice choice(double microseconds, std::initializer_list<const char*> kernels) {
  Choice made{.candidate = {.estimated_microseconds = microseconds}};
  for (const char* type : kernels) made.program.steps.emplace_back(Launch{.kernel = {.type = type}});
  return made;
}

TEST(KernelLimit, KeepsWhatServesTheMostProblemsWell) {
  std::vector<std::vector<Choice>> lists{{choice(10, {"lone"}), choice(11, {"shared"}), choice(40, {"hopeless"})},
                                         {choice(5, {"shared"}), choice(20, {"hopeless"})},
                                         {choice(7, {"shared", "late"}), choice(30, {"hopeless"})},
                                         {}};
  EXPECT_THAT(limit_kernels(lists, 2), ElementsAre(false, false, true, false));
  EXPECT_THAT(lists, ElementsAre(testing::SizeIs(2), testing::SizeIs(1), testing::IsEmpty(), testing::IsEmpty()));
}

}  // namespace
}  // namespace convolt
