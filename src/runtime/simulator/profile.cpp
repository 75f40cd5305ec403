// Counts passes through shared memory's 32 banks of 4 bytes, and global memory's sectors of 32 bytes.
#include "runtime/simulator/profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/simulator/machine.hpp"

namespace convolt::sim {
namespace {

struct Piece {
  int lane;
  std::uintptr_t address;
  int bytes;
};

struct Total {
  long requests = 0;
  long cost = 0;  // passes or sectors
  long bytes = 0;
};

using Place = std::tuple<Access, const Thread*, unsigned, const void*>;  // with the thread's meetings, and the site
std::map<Place, int> visits;
std::map<std::pair<Place, int>, std::vector<Piece>> requests;  // under the wave's first thread
std::map<Access, Total> totals;

/// Lanes are served 128 bytes at a time, in as many passes as the busiest bank has different words.
long passes(const std::vector<Piece>& pieces) {
  std::map<int, std::array<std::set<std::uintptr_t>, 32>> turns;
  for (const auto [lane, address, bytes] : pieces) {
    auto& banks = turns[lane * std::max(bytes, 4) / 128];
    for (std::uintptr_t word = address / 4; word * 4 < address + bytes; ++word) banks[word % 32].insert(word);
  }
  std::size_t sum = 0;
  for (const auto& [turn, banks] : turns) sum += std::ranges::max(banks, {}, &std::set<std::uintptr_t>::size).size();
  return static_cast<long>(sum);
}

long sectors(const std::vector<Piece>& pieces) {
  std::set<std::uintptr_t> touched;
  for (const Piece& piece : pieces) {
    if (piece.bytes > 0) touched.insert(piece.address / 32);
  }
  return std::ssize(touched);
}

}  // namespace

void record(Access kind, const void* site, const void* address, int bytes) {
  const Thread* thread = &this_thread();
  const int lane = thread->index % this_target().wave_size();
  const int visit = visits[{kind, thread, thread->meetings, site}]++;
  requests[{{kind, thread - lane, thread->meetings, site}, visit}].push_back(
      {lane, reinterpret_cast<std::uintptr_t>(address), bytes});
}

void tally_blocks() {
  for (const auto& [key, pieces] : requests) {
    const auto kind = std::get<Access>(key.first);
    Total& total = totals[kind];
    ++total.requests;
    total.cost += kind < Access::global_load ? passes(pieces) : sectors(pieces);
    for (const Piece& piece : pieces) total.bytes += piece.bytes;
  }
  requests.clear();
  visits.clear();
}

std::string take_report() {
  constexpr std::array names{"shared loads",     "shared stores", "ldmatrix",
                             "copies to shared", "global loads",  "global stores"};
  std::string report;
  for (const auto& [kind, total] : std::exchange(totals, {})) {
    const bool shared = kind < Access::global_load;
    report += fmt::format("  {}: {} requests, {} {} ({} if all were full)\n", names.at(static_cast<int>(kind)),
                          total.requests, total.cost, shared ? "passes" : "sectors",
                          tile::ceil_div(total.bytes, shared ? 128 : 32));
  }
  return report;
}

}  // namespace convolt::sim
