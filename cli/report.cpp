// Prints outcomes, explanations, kernels and devices.
#include "report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "select/fields.hpp"

namespace convolt::cli {
namespace {

using Json = nlohmann::ordered_json;

void print(const Json& object) { fmt::print("{}\n", object.dump(-1, ' ', false, Json::error_handler_t::replace)); }

Json json_of(const ListedProblem& listed) {
  const Signature signature = signature_of(listed.problem, {});
  return {{"problem", to_string(listed.problem)},
          {"name", listed.name},
          {"pass", pass_name(listed.problem)},
          {"dtype", name_of(signature.dtype)},
          {"layout", name_of(signature.layout)},
          {"line", listed.line},
          {"count", listed.count}};
}

Json json_of(const Algorithm& algorithm) {
  Json object{{"family", family_of(algorithm)}};
  for (const Field& field : fields_of(algorithm)) {
    std::visit([&](const auto& value) { object[std::string(field.name)] = value; }, field.value);
  }
  return object;
}

Json json_of(const Candidate& candidate) {
  return {{"algorithm", json_of(candidate.algorithm)},
          {"kernel", describe(candidate.algorithm)},
          {"estimate_us", candidate.estimated_microseconds},
          {"predicted_us", candidate.predicted_microseconds},
          {"workspace", candidate.workspace}};
}

Json json_of(const Choice& choice) {
  if (choice.program.steps.empty()) return {{"algorithm", nullptr}};
  Json object = json_of(choice.candidate);
  object["chosen_by"] = name_of(choice.chooser);
  return object;
}

std::string text_of(const Choice& choice) {
  if (choice.program.steps.empty()) return "nothing to compute";
  return describe(choice.candidate.algorithm) + (choice.chooser == Chooser::tuning_record ? " (tuning record)" : "");
}

/// What differs between chips of one target.
Json json_of(const Chip& chip) {
  return {{"target", to_string(chip.target)},
          {"multiprocessors", chip.multiprocessors},
          {"cache_bytes", chip.cache_bytes},
          {"mhz", chip.clocks_per_microsecond},
          {"gbps", chip.bytes_per_microsecond / 1e3}};
}

Json json_of(const Footprint& kernel) {
  return {{"name", kernel.kernel},
          {"instruction", kernel.instruction},
          {"threads", kernel.threads},
          {"registers", kernel.registers},
          {"scratch_bytes", kernel.scratch_bytes},
          {"shared_bytes", kernel.shared_bytes},
          {"resident_blocks", kernel.resident_blocks},
          {"occupancy", kernel.occupancy}};
}

std::string text_of(const Footprint& kernel) {
  return fmt::format("{}: {} threads, {} registers, {} bytes of scratch, {} of shared memory, {:.0f}% occupancy, {}",
                     kernel.kernel, kernel.threads, kernel.registers, kernel.scratch_bytes, kernel.shared_bytes,
                     100 * kernel.occupancy, kernel.instruction);
}

}  // namespace

std::string title(const ListedProblem& listed) {
  return to_string(listed.problem) + (listed.name.empty() ? "" : " name=" + listed.name);
}

void print_outcome(const ListedProblem& listed, const Choice& choice, const Outcome& outcome, const Chip& chip,
                   bool json) {
  const auto& [verdict, timing] = outcome;
  const Work least = work(listed.problem);
  const double floor = floor_microseconds(listed.problem, chip);
  const double tflops = least.flops / timing.median / 1e6;
  const double gbps = least.bytes / timing.median / 1e3;
  if (json) {
    Json object = json_of(listed);
    object.update(json_of(choice));
    object.update({{"version", fields_version},
                   {"device", chip.name},
                   {"chip", json_of(chip)},
                   {"verdict", verdict.ok() ? "ok" : verdict.fault},
                   {"error", verdict.error},
                   {"compared", verdict.compared},
                   {"floor_us", floor}});
    if (timing.samples > 0) {
      object.update({{"us", timing.median},
                     {"min_us", timing.min},
                     {"median_us", timing.median},
                     {"mean_us", timing.mean},
                     {"max_us", timing.max},
                     {"deviation_us", timing.deviation},
                     {"samples", timing.samples},
                     {"tflops", tflops},
                     {"gbps", gbps},
                     {"roofline", floor / timing.median}});
    }
    print(object);
  } else if (!verdict.ok()) {
    fmt::print("  FAILED {}\n    {}\n", text_of(choice), verdict.fault);
  } else if (timing.samples == 0) {
    fmt::print("  ok  error {:.2f}  {}\n", verdict.error, text_of(choice));
  } else {
    fmt::print("  ok {:9.1f} us {:8.3f} TFLOP/s {:7.1f} GB/s {:3.0f}% of roofline  error {:.2f}  {}\n", timing.median,
               tflops, gbps, 100 * floor / timing.median, verdict.error, text_of(choice));
  }
}

void print_explanation(const ListedProblem& listed, const Explanation& explanation, const Chip& chip, bool json) {
  const auto& [candidates, refusals, ranked_by] = explanation.ranking;
  const std::span shown(candidates.data(), std::min(explanation.listed_candidates, candidates.size()));
  const std::string signature = describe(signature_of(listed.problem, chip.target));
  const Work least = work(listed.problem);
  const double floor = floor_microseconds(listed.problem, chip);
  if (json) {
    Json object = json_of(listed);
    object.update({{"signature", signature},
                   {"flops", least.flops},
                   {"bytes", least.bytes},
                   {"floor_us", floor},
                   {"choice", explanation.choice ? json_of(*explanation.choice) : Json()},
                   {"candidates", Json::array()},
                   {"refusals", Json::array()}});
    for (const Footprint& kernel : explanation.kernels) object["kernels"].push_back(json_of(kernel));
    for (const Candidate& candidate : shown) object["candidates"].push_back(json_of(candidate));
    for (const auto& [family, rule, algorithms] : refusals) {
      object["refusals"].push_back({{"family", family}, {"rule", rule.text()}, {"algorithms", algorithms}});
    }
    return print(object);
  }
  fmt::print("{}\n  signature  {}\n  work       {:.4g} GFLOP, {:.4g} MB; at least {:.1f} us on {}\n", title(listed),
             signature, least.flops / 1e9, least.bytes / 1e6, floor, chip.name);
  fmt::print("  choice     {}\n", explanation.choice ? text_of(*explanation.choice) : "none");
  fmt::print("  chosen by  the {}\n", name_of(explanation.choice ? explanation.choice->chooser : ranked_by));
  for (const Footprint& kernel : explanation.kernels) fmt::print("  kernel     {}\n", text_of(kernel));
  for (const auto& [algorithm, estimate, workspace, prediction] : shown) {
    fmt::print("  {:7.1f} us {}{}\n", prediction, describe(algorithm),
               workspace == 0 ? "" : fmt::format(" ({} bytes of workspace)", workspace));
  }
  if (shown.size() < candidates.size()) fmt::print("             and {} more\n", candidates.size() - shown.size());
  for (const auto& [family, rule, algorithms] : refusals) {
    fmt::print("  refused    {}{}: {}\n", family, algorithms == 0 ? "" : fmt::format(" ({} algorithms)", algorithms),
               rule.text());
  }
}

void print_kernel(const Footprint& kernel, const Binary& binary, const Algorithm& algorithm, bool json) {
  if (json) {
    Json object = json_of(kernel);
    object.update({{"algorithm", json_of(algorithm)}, {"code_bytes", binary.code.size()}});
    return print(object);
  }
  fmt::print("{}; {}\n", text_of(kernel), describe(algorithm));
}

void print_device(const Device& device, const Chip& chip, bool json) {
  const double gbps = chip.bytes_per_microsecond / 1e3;
  const double tflops = chip.flops_per_microsecond(DataType::f32) / 1e6;
  const double bf16_tflops = chip.flops_per_microsecond(DataType::bf16) / 1e6;
  if (json) {
    return print({{"device", to_string(device)},
                  {"name", chip.name},
                  {"target", to_string(chip.target)},
                  {"multiprocessors", chip.multiprocessors},
                  {"cache_bytes", chip.cache_bytes},
                  {"gbps", gbps},
                  {"f32_tflops", tflops},
                  {"bf16_tflops", bf16_tflops}});
  }
  fmt::print("{:8} {} ({}), {} {}; about {:.0f} GB/s, {:.3g} TFLOP/s in f32 and {:.3g} in bf16\n", to_string(device),
             chip.name, to_string(chip.target), chip.multiprocessors,
             chip.target.is_gpu() ? "multiprocessors" : "threads", gbps, tflops, bf16_tflops);
}

}  // namespace convolt::cli
