// The Hopper pipeline: persistent blocks in which two warps drive the copy engine and two warpgroups drive wgmma.
//
// A and B each have a ring of stages with a "full" and an "empty" barrier for each. The warpgroups either split one
// tile's rows (cooperative), or take tiles in turn, so that one's epilogue hides behind the other's products
// (ping-pong). A *held* operand's stage is a patch with its halo: it stays while the first k axes run through their
// taps, each of which only shifts wgmma's descriptor.
#pragma once

#include "families/gemm/output.cuh"
#include "tile/hopper.cuh"

namespace convolt::tile::gemm {

template <HopperShape shape>
struct Hopper {
  using Arguments = HopperArguments;
  static constexpr bool waits_for_previous_kernel = true;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const int warp = wave_index();
    Barriers& barriers = *reinterpret_cast<Barriers*>(shared_memory() + arguments.barriers_offset);
    if (warp < 2) {
      if (lane_index() == 0) prefetch_map(arguments.maps[warp]);
      const Feed& feed = arguments.feeds[warp];
      if (lane_index() < feed.stages) {
        barrier_init(&barriers.full[warp][lane_index()], 1);
        barrier_init(&barriers.empty[warp][lane_index()], (feed.shared ? 2 : 1) * team * 4);
      }
      if (lane_index() == 0) barrier_init(&barriers.turn[warp], 1);
      fence_barrier_init();
    }
    arguments.cluster > 1 ? sync_cluster() : sync_block();
    wait_for_previous_kernel();

    if (warp < 4) {
      set_registers<false, 40>();
      if (warp < 2) produce(arguments, barriers, warp);
    } else {
      set_registers<true, 232>();
      consume(arguments, barriers, warp / 4 - 1);
    }
    if (arguments.cluster > 1) sync_cluster();  // the other block may still arrive at this one's barriers
  }

 private:
  static constexpr int team = shape.ping_pong ? 1 : HopperShape::consumers;  // warpgroups on one tile
  static constexpr int rows = shape.rows();
  static constexpr int tile_rows = team * rows;
  static constexpr int held = static_cast<int>(shape.held) - 1;
  static constexpr int inner_axes = held < 0 ? 0 : HopperShape::held_axes;

  using Sums = Vector<float, shape.columns / 2>[shape.blocks];
  using Part = Output<shape.output, rows, shape.columns, NoChains>;

  /// A stage of a ring, and the parity of the pass over the ring.
  struct Cursor {
    int stage;
    int parity;

    CONVOLT_INLINE void advance(int stages) {
      if (++stage == stages) *this = {0, parity ^ 1};
    }
  };

  struct Barriers {
    u64 full[2][HopperShape::max_stages];
    u64 empty[2][HopperShape::max_stages];
    u64 turn[HopperShape::consumers];  // ping-pong: this warpgroup may start, from `handed_over`
    Cursor handed_over[HopperShape::consumers][2];
  };
  static_assert(sizeof(Barriers) <= HopperShape::barrier_bytes);

  /// A block's tile, and its share of the reduction.
  struct Job {
    int id;
    Work<int> work;
    int within[2];  // rows and columns from the cluster's tile to this block's
    Reduction<int> reduction;
    Range<int> patches;  // steps of the k axes that are not inner
    int taps;            // steps of those that are
  };

  /// The work of a block's `round`-th turn. Rounds are rotated, since tiles of unequal cost come in a short cycle.
  static CONVOLT_INLINE bool find_job(const Arguments& arguments, int round, Job& job) {
    const Space& space = arguments.space;
    const int clusters = block_count() >> (arguments.cluster - 1);
    const int rank = block_index() & (arguments.cluster - 1);
    job.id = round * clusters + static_cast<u32>((block_index() >> (arguments.cluster - 1)) + round) % clusters;
    if (job.id >= static_cast<int>(space.order.count)) return false;
    job.work = space.work(job.id);
    job.within[0] = rank * (space.order.tile_m - tile_rows);
    job.within[1] = rank * (space.order.tile_n - shape.columns);
    job.reduction = space.reduction(job.work);
    int patches = 1;
    job.taps = 1;
    CONVOLT_UNROLL
    for (int axis = 0; axis < max_k_axes; ++axis) (axis < inner_axes ? job.taps : patches) *= job.reduction.count[axis];
    job.patches = space.share(job.work, job.taps == 0 ? 0 : patches);
    return true;
  }

  /// One warp for each operand; a lane for each piece of a stage.
  static CONVOLT_INLINE void produce(const Arguments& arguments, Barriers& barriers, int operand) {
    const Space& space = arguments.space;
    const Feed& feed = arguments.feeds[operand];
    const int lane = lane_index();
    Cursor cursor{0, 1};
    int sender = block_index() % 2;  // the blocks of a cluster take turns to load for both
    Job job;
    CONVOLT_NO_UNROLL
    for (int round = 0; find_job(arguments, round, job); ++round) {
      int steps = (job.patches.end - job.patches.begin) * (operand == held ? 1 : job.taps);
      if (steps == 0) continue;
      const int first = operand == operand_a ? job.work.first[0] + job.within[0] : job.work.first[1] + job.within[1];
      Place<int> place = space.line(operand, job.work.batch, first + lane * feed.piece_lines);

      // An odometer over k. For a held operand the inner axes stand still.
      int left[max_k_axes];
      int rest = job.patches.begin;
      CONVOLT_UNROLL
      for (int axis = 0; axis < max_k_axes; ++axis) {
        int& count = job.reduction.count[axis];
        if (axis < inner_axes && operand == held) count = 1;
        int digit = 0;
        if (axis >= inner_axes && rest > 0) {
          digit = static_cast<u32>(rest) % count;
          rest = static_cast<u32>(rest) / count;
        }
        left[axis] = count - digit;
        if (axis >= inner_axes || operand != held)
          place.move(space.axes[axis], operand, job.reduction.first[axis] + digit);
      }

      CONVOLT_NO_UNROLL
      for (; steps > 0; --steps) {
        u64* full = &barriers.full[operand][cursor.stage];
        barrier_wait(&barriers.empty[operand][cursor.stage], cursor.parity);
        if (lane == 0) barrier_arrive_expecting(full, feed.pieces * feed.piece_bytes);
        if (lane < feed.pieces && (!feed.shared || sender == 0)) {
          u8* piece = shared_memory() + feed.offset + cursor.stage * feed.stage_bytes + lane * feed.piece_bytes;
          start_copy(piece, arguments.maps[operand], feed, place, full);
        }
        sync_wave();
        sender ^= 1;
        cursor.advance(feed.stages);
        CONVOLT_UNROLL
        for (int axis = 0; axis < max_k_axes; ++axis) {
          if (--left[axis] > 0) {
            place.move(space.axes[axis], operand, 1);
            break;
          }
          left[axis] = job.reduction.count[axis];
          place.move(space.axes[axis], operand, 1 - left[axis]);
        }
      }
    }
  }

  static CONVOLT_INLINE void start_copy(u8* piece, const TensorMap& map, const Feed& feed, const Place<int>& place,
                                        u64* full) {
    Vector<int, 5> at{place.at[0], place.at[1], place.at[2], place.at[3], place.at[4]};
    if (feed.im2col_rank == 0) {
      feed.shared ? tma_load_for_pair(piece, map, at, full) : tma_load(piece, map, at, full);
      return;
    }
    const Vector<int, 3> tap{at[1], at[2], at[3]};
    CONVOLT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      at[1 + axis] = feed.corner[axis] + feed.pixel_lengths[axis].take_digit(at[4]) * feed.pixel_steps[axis];
    }
    tma_load_im2col(piece, map, feed.im2col_rank, at, tap, full);
  }

  static CONVOLT_INLINE void consume(const Arguments& arguments, Barriers& barriers, int group) {
    const int thread = thread_index() % 128;
    const int first_row = shape.ping_pong ? 0 : group * rows;
    constexpr int table_bytes = shape.output.table_bytes(Part::lines);
    const Part output{arguments.space, arguments.output,
                      shared_memory() + arguments.tables_offset + group * table_bytes};
    Cursor cursors[2]{};
    Sums sums;
    Job job;
    int round = shape.ping_pong ? group : 0;
    bool more = find_job(arguments, round, job);
    CONVOLT_NO_UNROLL
    while (more) {
      if (shape.ping_pong && round > 0) {
        barrier_wait(&barriers.turn[group], (round - 1) / 2 % 2);
        CONVOLT_UNROLL
        for (int operand = 0; operand < 2; ++operand) {
          const auto handed = load<Cursor>(&barriers.handed_over[group][operand]);
          cursors[operand] = {wave_uniform(handed.stage), wave_uniform(handed.parity)};
        }
      }
      int reading[2]{-1, -1};  // the stages that unfinished products need
      multiply(arguments, barriers, job, first_row / HopperShape::block_rows, cursors, reading, sums);

      // All that needs no sums is done while the last products run.
      if (thread < 32) wait_tma_stores<0>();
      sync_warpgroup(1 + group);  // the last tile's staging and tables are free, and all have taken this turn
      if (shape.ping_pong && thread == 0) {
        store(&barriers.handed_over[1 - group][0], cursors[0]);
        store(&barriers.handed_over[1 - group][1], cursors[1]);
        barrier_arrive(&barriers.turn[1 - group]);
      }
      const int id = job.id;
      const int batch = job.work.batch;
      const int within[2]{job.within[0] + first_row, job.within[1]};
      const int first[2]{job.work.first[0] + within[0], job.work.first[1] + within[1]};
      Place<int> box{};
      if constexpr (!shape.output.partial) {
        if (Part::terms > 0 || !arguments.copy_engine_stores) output.locate(batch, first[0], first[1], thread, 128);
        if (thread < 32 && arguments.copy_engine_stores) box = locate_box(arguments.space, batch, first, thread);
      }
      round += shape.ping_pong ? 2 : 1;
      if (!shape.ping_pong) more = find_job(arguments, round, job);

      wgmma_wait<0>();
      CONVOLT_UNROLL
      for (int block = 0; block < shape.blocks; ++block) settle(sums[block]);
      release(arguments, barriers, reading);
      if (reading[0] < 0) {
        CONVOLT_UNROLL
        for (int block = 0; block < shape.blocks; ++block) sums[block] = {};
      }
      if (shape.ping_pong) more = find_job(arguments, round, job);
      if (!more) allow_next_kernel();
      if constexpr (shape.output.partial) {
        write_partials(arguments, id, within, sums);
      } else {
        write(arguments, output, group, box, sums);
      }
    }
    if (thread < 32) wait_tma_stores<0>();
  }

  /// Starts all of a job's products, and leaves the last step's running.
  static CONVOLT_INLINE void multiply(const Arguments& arguments, Barriers& barriers, const Job& job, int first_block,
                                      Cursor (&cursors)[2], int (&reading)[2], Sums& sums) {
    const Feed(&feeds)[2] = arguments.feeds;
    const int steps = (job.patches.end - job.patches.begin) * job.taps;
    int tap[2]{};
    CONVOLT_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      const bool new_patch = held < 0 || (tap[0] | tap[1]) == 0;
      int done[2]{-1, -1};
      u64 descriptors[2];
      CONVOLT_UNROLL
      for (int operand = 0; operand < 2; ++operand) {
        const Feed& feed = feeds[operand];
        if (operand != held || new_patch) {
          barrier_wait(&barriers.full[operand][cursors[operand].stage], cursors[operand].parity);
          done[operand] = reading[operand];
          reading[operand] = cursors[operand].stage;
          cursors[operand].advance(feed.stages);
        }
        int offset = (shared_address(shared_memory()) + feed.offset + reading[operand] * feed.stage_bytes) / 16;
        if (operand == held) {
          offset += (job.reduction.first[0] + tap[0]) * feed.tap_offsets[0] +
                    (job.reduction.first[1] + tap[1]) * feed.tap_offsets[1];
        }
        descriptors[operand] = shifted(feed.descriptor, offset);
      }
      wgmma_fence();
      CONVOLT_UNROLL
      for (int k = 0; k < shape.depth; ++k) {
        CONVOLT_UNROLL
        for (int block = 0; block < shape.blocks; ++block) {
          wgmma<shape.dtype, shape.majors[0], shape.majors[1]>(
              sums[block],
              shifted(descriptors[0], arguments.block_offsets[first_block + block] + k * feeds[0].depth_offset),
              shifted(descriptors[1], k * feeds[1].depth_offset), k > 0 || step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      release(arguments, barriers, done);
      if (held >= 0 && ++tap[0] == job.reduction.count[0]) {
        tap[0] = 0;
        if (++tap[1] == job.reduction.count[1]) tap[1] = 0;
      }
    }
  }

  /// A descriptor's address is in its low word, which never carries.
  static CONVOLT_INLINE u64 shifted(u64 descriptor, int offset) {
    return descriptor >> 32 << 32 | static_cast<u32>(descriptor + offset);
  }

  /// Each warp arrives once in each block that fills the stage.
  static CONVOLT_INLINE void release(const Arguments& arguments, Barriers& barriers, const int (&stages)[2]) {
    CONVOLT_UNROLL
    for (int operand = 0; operand < 2; ++operand) {
      if (stages[operand] < 0) continue;
      u64* empty = &barriers.empty[operand][stages[operand]];
      if (lane_index() == 0) barrier_arrive(empty);
      if (lane_index() == 1 && arguments.feeds[operand].shared) barrier_arrive_in(1 - block_index() % 2, empty);
    }
  }

  static CONVOLT_INLINE typename Part::Sums fragment_of(const Sums& sums, int block, int column) {
    typename Part::Sums fragment;
    CONVOLT_UNROLL
    for (int sum = 0; sum < 8; ++sum) fragment[sum] = sums[block][column / 2 + sum];
    return fragment;
  }

  static CONVOLT_INLINE int warp_row() { return wave_index() % 4 * fragment_side; }

  static CONVOLT_INLINE void write_partials(const Arguments& arguments, int id, const int (&within)[2],
                                            const Sums& sums) {
    const Order& order = arguments.space.order;
    const int across = order.tile_n / fragment_side;
    const i64 first =
        (i64{id} * order.tile_m + within[0] + warp_row()) / fragment_side * across + within[1] / fragment_side;
    CONVOLT_UNROLL
    for (int block = 0; block < shape.blocks; ++block) {
      CONVOLT_UNROLL
      for (int column = 0; column < shape.columns; column += fragment_side) {
        store_partial(arguments.output.partials, first + block * 4 * across + column / fragment_side,
                      fragment_of(sums, block, column));
      }
    }
  }

  static constexpr int size = size_of(shape.dtype);
  static constexpr int unit_columns = shape.unit_columns();
  static constexpr int unit_bytes = shape.unit_bytes();
  static constexpr int units = shape.units();
  static constexpr int units_across = shape.columns / unit_columns;
  using Unit = If<shape.transposed, Staged<unit_columns, 64 * size>, Staged<64, unit_columns * size>>;
  static constexpr int unit_slabs = Unit::width / Unit::slab_width;  // the copy engine stores one at a time

  /// Where the copy engine stores a slab of a unit. The offset is negative if there is no such place.
  static CONVOLT_INLINE Place<int> locate_box(const Space& space, int batch, const int (&first)[2], int slab) {
    const int unit = slab / unit_slabs;
    const int row = first[0] + unit / units_across * 64 + slab % unit_slabs * (Unit::slab_width / size);
    const int column = first[1] + unit % units_across * unit_columns;
    Place<int> place = space.matrix(operand_e, batch);
    space.advance(place, operand_e, space.sides[0], row);
    space.advance(place, operand_e, space.sides[1], column);
    place.offset = row < space.sides[0].extent && column < space.sides[1].extent ? 0 : -1;
    return place;
  }

  /// Stages as many units as there is room for, sends them off, and so on.
  static CONVOLT_INLINE void write(const Arguments& arguments, const Part& output, int group, const Place<int>& box,
                                   const Sums& sums) {
    const int thread = thread_index() % 128;
    u8* staging = shared_memory() + arguments.staging_offset + group * arguments.staged_units * unit_bytes;
    if constexpr (Part::terms > 0) sync_warpgroup(1 + group);
    CONVOLT_NO_UNROLL
    for (int begin = 0; begin < units; begin += arguments.staged_units) {
      const int end = min(begin + arguments.staged_units, int{units});
      if (begin > 0) {
        if (thread < 32) wait_tma_stores<0>();
        sync_warpgroup(1 + group);
      }
      CONVOLT_UNROLL
      for (int unit = 0; unit < units; ++unit) {
        if (unit >= begin && unit < end) stage(output, Unit{staging + (unit - begin) * unit_bytes}, unit, sums);
      }
      fence_async_proxy();
      sync_warpgroup(1 + group);
      if (!arguments.copy_engine_stores) {
        CONVOLT_NO_UNROLL
        for (int unit = begin; unit < end; ++unit) {
          output.template drain<shape.transposed != 0, 128>(Unit{staging + (unit - begin) * unit_bytes},
                                                            unit / units_across * 64,
                                                            unit % units_across * unit_columns, thread);
        }
      } else if (thread >= begin * unit_slabs && thread < end * unit_slabs && box.offset == 0) {
        tma_store(arguments.maps[operand_e], {box.at[0], box.at[1], box.at[2], box.at[3], box.at[4]},
                  staging + (thread - begin * unit_slabs) * Unit::slab_bytes);
        commit_tma_stores();
      }
    }
  }

  static CONVOLT_INLINE void stage(const Part& output, const Unit& staged, int unit, const Sums& sums) {
    constexpr int count = unit_columns / fragment_side;
    const int block = unit / units_across;
    const int row = warp_row();
    typename Part::Sums values[count];
    CONVOLT_UNROLL
    for (int index = 0; index < count; ++index) {
      const int column = unit % units_across * unit_columns + index * fragment_side;
      values[index] = output.finished(fragment_of(sums, block, column), block * 64 + row, column);
    }
    CONVOLT_UNROLL
    for (int index = 0; index < count; ++index) {
      const int column = index * fragment_side;
      if constexpr (size == 4) {
        Part::template stage<shape.transposed != 0>(staged, values[index], row, column);
      } else {
        Vector<u32, 4> quarters;
        CONVOLT_UNROLL
        for (int pair = 0; pair < 4; ++pair) {
          quarters[pair] = narrow_pair<shape.dtype>(values[index][2 * pair], values[index][2 * pair + 1]);
        }
        const int i = row + lane_index() / 8 % 2 * 8;
        const int j = column + lane_index() / 16 * 8;
        const int line = lane_index() % 8;
        stmatrix<shape.transposed != 0>(shape.transposed ? staged.at(j + line, i * 2) : staged.at(i + line, j * 2),
                                        quarters);
      }
    }
  }
};

}  // namespace convolt::tile::gemm
