// An operation that convolt does not ship, from descriptors alone: the scores of sliding-window attention. Each block
// of queries meets the keys of its own block and of its two neighbours, and no window is ever copied.
#include <convolt/convolt.hpp>
#include <iostream>
#include <vector>

namespace {

constexpr std::int64_t tokens = 256;
constexpr std::int64_t heads = 4;
constexpr std::int64_t width = 16;  // of a head
constexpr std::int64_t block = 32;
constexpr std::int64_t blocks = tokens / block;
constexpr std::int64_t window = 3 * block;
constexpr float scale = 0.25;

convolt::GemmProblem window_scores() {
  const convolt::Descriptor sequence(convolt::packed({tokens, heads, width}));
  // Both become (block, token within it, head, feature), and then (head and block, token, feature).
  const convolt::Descriptor queries = sequence.unmerge(0, {blocks, block});
  const convolt::Descriptor keys = sequence.pad(0, block, block).embed(0, {blocks, window}, {block, 1});
  return {.a = queries.merge({{2, 0}, {1}, {3}}),
          .b = keys.merge({{2, 0}, {1}, {3}}),
          .e = convolt::Descriptor(convolt::packed({heads * blocks, block, window})),
          .epilogue = {.alpha = scale}};
}

/// The same in plain loops. A key beyond either end scores 0.
std::vector<float> expected_scores(const std::vector<float>& queries, const std::vector<float>& keys) {
  std::vector<float> scores;
  for (std::int64_t head = 0; head < heads; ++head) {
    for (std::int64_t query = 0; query < tokens; ++query) {
      const std::int64_t first = (query / block - 1) * block;
      for (std::int64_t key = first; key < first + window; ++key) {
        float sum = 0;
        for (std::int64_t feature = 0; feature < width && key >= 0 && key < tokens; ++feature) {
          sum += queries[(query * heads + head) * width + feature] * keys[(key * heads + head) * width + feature];
        }
        scores.push_back(scale * sum);
      }
    }
  }
  return scores;
}

/// Small integers, whose sums are exact in any order.
std::vector<float> sequence_with_period(int period) {
  std::vector<float> values(tokens * heads * width);
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index % period) - 3;
  return values;
}

convolt::Buffer on_device(const convolt::Device& device, const std::vector<float>& values) {
  convolt::Buffer buffer(device, values.size() * sizeof(float));
  buffer.upload(values.data(), buffer.size());
  return buffer;
}

}  // namespace

int main() try {
  const convolt::Device device = convolt::best_device();
  const std::vector<float> queries = sequence_with_period(7);
  const std::vector<float> keys = sequence_with_period(11);
  std::vector<float> scores(heads * tokens * window);
  const convolt::Buffer a = on_device(device, queries);
  const convolt::Buffer b = on_device(device, keys);
  const convolt::Buffer e = on_device(device, scores);

  const convolt::Plan plan(window_scores(), device);
  const convolt::Buffer workspace(device, plan.workspace_size());
  plan.run({a.data(), b.data(), e.data()}, workspace.data());
  e.download(scores.data(), e.size());

  const bool right = scores == expected_scores(queries, keys);
  std::cout << scores.size() << " scores by " << convolt::describe(plan.algorithm()) << (right ? " are" : " are NOT")
            << " those of plain loops\n";
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
