// What CONVOLT_SIM_PROFILE=1 prints for each launch: how well the accesses of its waves fall on banks and sectors.
#pragma once

#include <string>

namespace convolt::sim {

enum class Access { shared_load, shared_store, ldmatrix, copy_to_shared, global_load, global_store };

/// Notes one lane's part in an access. Lanes that come by `site` equally often since they last met form a request.
void record(Access kind, const void* site, const void* address, int bytes);

/// Adds up the requests of the blocks that have just run.
void tally_blocks();

/// A line for each kind of access since the last report.
std::string take_report();

}  // namespace convolt::sim
