// Threads that share plans. This program is built with ThreadSanitizer, where the compiler has it.
#include <gmock/gmock.h>

#include <barrier>
#include <thread>

#include "convolt/plan.hpp"
#include "convolt/text.hpp"

namespace convolt {
namespace {

constexpr int thread_count = 16;

/// With every input equal to `value`, each output of a filter of 9 taps is 9 times its square.
void run_and_check(const Plan& plan, float value) {
  std::vector<Buffer> buffers;
  std::vector<const void*> addresses;
  for (const Operand& operand : operands(plan.problem())) {
    const std::vector<float> values(operand.view.span(), value);
    Buffer& buffer = buffers.emplace_back(plan.device(), values.size() * sizeof(float));
    buffer.upload(values.data(), buffer.size());
    addresses.push_back(buffer.data());
  }
  const Buffer workspace(plan.device(), plan.workspace_size());
  plan.run(addresses, workspace.data());
  std::vector<float> result(buffers.back().size() / sizeof(float));
  buffers.back().download(result.data(), buffers.back().size());
  EXPECT_THAT(result, testing::Each(9 * value * value));
}

TEST(Threads, SixteenMakeAndSharePlans) {
  std::vector<Device> all = devices();
  all.push_back(parse_device("sim:sm_80"));
  for (const Device& device : all) {
    std::barrier start(thread_count);
    std::vector<std::jthread> threads;
    for (int index = 0; index < thread_count; ++index) {
      threads.emplace_back([&, index] {
        start.arrive_and_wait();
        for (int round = 0; round < 4; ++round) {
          const std::string batch = std::to_string(1 + (index + round) % 3);
          const Problem problem = parse_problem("conv c=8 k=8 groups=8 input=6x6 filter=3x3 pass=fwd n=" + batch);
          run_and_check(cached_plan(problem, device), static_cast<float>(index));
        }
      });
    }
  }
}

}  // namespace
}  // namespace convolt
