// Models of tile/isa/cluster.cuh.
#include <cstring>

#include "runtime/simulator/machine.hpp"

namespace convolt::tile {

void sync_cluster() { sim::running.whole_cluster->meet("sync_cluster"); }

void copy_from_block(int rank, const void* shared, void* value, int bytes) {
  sim::in_block(rank, [&](auto place) {
    sim::check_shared(place(shared), bytes, bytes);
    std::memcpy(value, place(shared), bytes);
  });
}

}  // namespace convolt::tile
