// The Hopper pipeline: persistent blocks in which two clerk warps work out the tiles, two loader warps drive the copy
// engine, and two warpgroups drive wgmma.
//
// Placing a tile takes thousands of clocks of dependent arithmetic, so a clerk does it ahead and leaves a ticket.
// A and B each have a ring of stages with a "full" and an "empty" barrier for each. The warpgroups either split one
// tile's rows (cooperative), or take tiles in turn, so that one's epilogue hides behind the other's products
// (ping-pong). A *held* operand's stage is a patch with its halo: it stays while the first k axes run through their
// taps, each of which only shifts wgmma's descriptor.
#pragma once

#include "families/gemm/line_sums.cuh"
#include "families/gemm/output.cuh"
#include "tile/hopper.cuh"

namespace convolt::tile::gemm {

template <HopperShape shape>
struct Hopper {
  using Arguments = HopperArguments;
  static constexpr bool waits_for_previous_kernel = true;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const int warp = wave_index();
    const int lane = lane_index();
    Office& office = *reinterpret_cast<Office*>(shared_memory() + arguments.office_offset);
    if (warp < 2) {
      if (lane == 0) prefetch_map(arguments.maps[warp]);
      if (lane < arguments.feeds[warp].stages.divisor) {
        barrier_init(&office.full[warp][lane], 1);
        barrier_init(&office.empty[warp][lane], team * 4);
      }
      fence_async_proxy();
    } else if (warp < 4) {
      const int group = warp - 2;
      if (lane < ticket_count) {
        barrier_init(&office.issued[group][lane], 1);
        barrier_init(&office.returned[group][lane], shape.ping_pong || group == 0 ? 4 + 2 : 4);
      }
      if (lane == 0) barrier_init(&office.turn[group], 1);
      if (lane < 2) store(&office.handed_over[group][lane], Cursor{});
      if (lane == 0 && shape.output.by_copy_engine) prefetch_map(arguments.maps[operand_e]);
    }
    LineSums<shape>::write_ones(arguments);
    sync_block();

    if (warp < 4) {
      set_registers<false, 504 - 2 * consumer_registers>();
      warp < 2 ? load_tiles(arguments, office, warp) : issue_tickets(arguments, office, warp - 2);
    } else {
      set_registers<true, consumer_registers>();
      wait_for_previous_kernel();
      allow_next_kernel();
      consume(arguments, office, warp / 4 - 1);
    }
  }

 private:
  static constexpr int team = shape.ping_pong ? 1 : HopperShape::consumers;  // warpgroups on one tile
  static constexpr int rows = shape.rows();
  static constexpr int table_bytes = shape.table_bytes();
  static constexpr int consumer_registers = shape.blocks * shape.columns > 320 ? 232 : 224;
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
    CONVOLT_INLINE Cursor after(int steps, const Divider& stages) const {
      int passes = stage + steps;
      const int next = stages.take_digit(passes);
      return {next, parity ^ (passes & 1)};
    }
  };

  /// A block's tile, and its share of the reduction.
  struct Job {
    int batch;
    int first[2];  // row and column
    Reduction<int> reduction;
    Range<int> patches;  // steps of the k axes that are not inner

    CONVOLT_INLINE int taps() const { return held < 0 ? 1 : reduction.count[0] * reduction.count[1]; }
  };

  struct Ticket {
    Job job;
    Place<int> boxes[shape.store_boxes()];  // of the warpgroup's rows
  };

  static constexpr int ticket_count = HopperShape::tickets;

  /// All that the warps tell one another.
  struct Office {
    u64 full[2][HopperShape::max_stages];
    u64 empty[2][HopperShape::max_stages];
    u64 issued[HopperShape::consumers][ticket_count];
    u64 returned[HopperShape::consumers][ticket_count];
    u64 turn[HopperShape::consumers];  // ping-pong: this warpgroup may start, from `handed_over`
    Cursor handed_over[HopperShape::consumers][2];
    Ticket tickets[HopperShape::consumers][ticket_count];
  };
  static_assert(sizeof(Office) <= shape.office_bytes());

  /// Calls `body(round, id)` for this block's jobs; of ping-pong's, for one warpgroup's unless `group` is negative.
  /// Rounds are rotated, since tiles of unequal cost come in a short cycle.
  static CONVOLT_INLINE void for_each_job(const Arguments& arguments, int group, auto&& body) {
    const bool alternate = shape.ping_pong && group >= 0;
    CONVOLT_NO_UNROLL
    for (int round = alternate ? group : 0;; round += alternate ? 2 : 1) {
      int place = block_index() + round;
      const int id = round * arguments.blocks.divisor + arguments.blocks.take_digit(place);
      if (id >= static_cast<int>(arguments.space.order.count)) return;
      body(round, id);
    }
  }

  static CONVOLT_INLINE Job find_job(const Arguments& arguments, int id) {
    const Space& space = arguments.space;
    const Work<int> work = space.work(id);
    Job job{work.batch, {work.first[0], work.first[1]}, space.reduction(work)};
    int patches = job.taps() == 0 ? 0 : 1;
    CONVOLT_UNROLL
    for (int axis = inner_axes; axis < max_k_axes; ++axis) patches *= job.reduction.count[axis];
    job.patches = space.share(work, patches);
    return job;
  }

  /// Where a round's ticket lies in its warpgroup's ring.
  static CONVOLT_INLINE Cursor ticket_of(int round) {
    const u32 index = round >> shape.ping_pong;
    return {static_cast<int>(index % ticket_count), static_cast<int>(index / ticket_count % 2)};
  }

  /// One warp for each warpgroup; a lane for each box that it stores.
  static CONVOLT_INLINE void issue_tickets(const Arguments& arguments, Office& office, int group) {
    const int lane = lane_index();
    for_each_job(arguments, group, [&](int round, int id) {
      const Cursor cursor = ticket_of(round);
      const Job job = find_job(arguments, id);
      Ticket& ticket = office.tickets[group][cursor.stage];
      barrier_wait(&office.returned[group][cursor.stage], cursor.parity ^ 1);
      if (lane == 0) store(&ticket.job, job);
      if (shape.output.by_copy_engine && lane < shape.store_boxes()) {
        const int first[2]{job.first[0] + first_row(group), job.first[1]};
        store(&ticket.boxes[lane], locate_box(arguments.space, job.batch, first, lane));
      }
      sync_wave();
      if (lane == 0) barrier_arrive(&office.issued[group][cursor.stage]);
    });
  }

  static CONVOLT_INLINE void return_ticket(Office& office, int group, const Cursor& cursor) {
    sync_wave();
    if (lane_index() == 0) barrier_arrive(&office.returned[group][cursor.stage]);
    sync_wave();
  }

  /// One warp for each operand. Its lanes place the pieces of several steps at once, and then send them in bursts: one
  /// turn of that loop takes longer than a narrow tile's step does.
  static CONVOLT_INLINE void load_tiles(const Arguments& arguments, Office& office, int operand) {
    const Feed& feed = arguments.feeds[operand];
    int my_step = lane_index();
    const int my_piece = feed.pieces.take_digit(my_step);
    const int at_once = feed.pieces.quotient(wave_size);
    u8* const first_stage = shared_memory() + feed.offset + my_piece * feed.piece_bytes;
    Cursor cursor{0, 1};
    for_each_job(arguments, -1, [&](int round, int /*id*/) {
      const int group = round & shape.ping_pong;
      const Cursor ticket = ticket_of(round);
      barrier_wait(&office.issued[group][ticket.stage], ticket.parity);
      const Job* const shared_job = &office.tickets[group][ticket.stage].job;
      const Job job = load<Job>(shared_job);
      const int taps = operand == held ? 1 : job.taps();
      const int first = operand == operand_a ? job.first[0] : job.first[1];
      const Place<int> line = arguments.space.line(operand, job.batch, first + my_piece * feed.piece_lines);
      const int end = wave_uniform(job.patches.end * taps);
      CONVOLT_NO_UNROLL
      for (int begin = wave_uniform(job.patches.begin * taps); begin < end; begin += at_once) {
        const Copy copy = copy_at(feed, moved_along_k(arguments.space, operand, *shared_job, line, begin + my_step));
        const int count = min(at_once, end - begin);
        const Cursor mine = cursor.after(my_step, feed.stages);
        u8* const piece = first_stage + mine.stage * feed.stage_bytes;
        u64* const full = &office.full[operand][mine.stage];
        wait_for_previous_kernel();
        CONVOLT_NO_UNROLL
        for (int step = 0; step < count; step += feed.burst) {
          if (my_step < count && inside(my_step - step, feed.burst)) {
            barrier_wait(&office.empty[operand][mine.stage], mine.parity);
            if (my_piece == 0) barrier_arrive_expecting(full, feed.pieces.divisor * feed.piece_bytes);
            start_copy(piece, arguments.maps[operand], feed, copy, full);
          }
          sync_wave();
        }
        cursor = cursor.after(count, feed.stages);
      }
      return_ticket(office, group, ticket);
    });
  }

  /// For a held operand the inner axes stand still.
  static CONVOLT_INLINE Place<int> moved_along_k(const Space& space, int operand, const Job& job, Place<int> place,
                                                 int step) {
    CONVOLT_UNROLL
    for (int axis = 0; axis < max_k_axes; ++axis) {
      if (axis >= space.k_axes || (axis < inner_axes && operand == held)) continue;
      const Radix& whole = space.axes[axis].radix;
      const int count = load<int>(&job.reduction.count[axis]);
      const int rest = count == static_cast<int>(whole.length) ? whole.quotient(step) : static_cast<u32>(step) / count;
      place.move(space.axes[axis], operand, load<int>(&job.reduction.first[axis]) + step - rest * count);
      step = rest;
    }
    return place;
  }

  struct Copy {
    Vector<int, 5> at;
    Vector<int, 3> tap;  // im2col's
  };

  static CONVOLT_INLINE Copy copy_at(const Feed& feed, const Place<int>& place) {
    const auto& at = place.at;
    Copy copy{{at[0], at[1], at[2], at[3], at[4]}, {at[1], at[2], at[3]}};
    if (feed.im2col_rank == 0) return copy;
    CONVOLT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      copy.at[1 + axis] = feed.corner[axis] + feed.pixel_lengths[axis].take_digit(copy.at[4]) * feed.pixel_steps[axis];
    }
    return copy;
  }

  static CONVOLT_INLINE void start_copy(u8* piece, const TensorMap& map, const Feed& feed, const Copy& copy,
                                        u64* full) {
    if (feed.im2col_rank != 0) return tma_load_im2col(piece, map, feed.im2col_rank, copy.at, copy.tap, full);
    tma_load(piece, map, copy.at, full);
  }

  static CONVOLT_INLINE int first_row(int group) { return shape.ping_pong ? 0 : group * rows; }

  static CONVOLT_INLINE void consume(const Arguments& arguments, Office& office, int group) {
    const int thread = thread_index() % 128;
    const Part output{arguments.space, arguments.output,
                      shared_memory() + arguments.tables_offset + group * table_bytes};
    Cursor cursors[2]{};
    Sums sums;
    for_each_job(arguments, group, [&](int round, int id) {
      const Cursor current = ticket_of(round);
      barrier_wait(&office.issued[group][current.stage], current.parity);
      const Ticket& ticket = office.tickets[group][current.stage];
      const Walk walk = walk_of(arguments, load<Job>(&ticket.job));
      if constexpr (shape.ping_pong) {
        barrier_wait(&office.turn[group], (round - 1) >> 1 & 1);  // round 0 does not wait
        CONVOLT_UNROLL
        for (int operand = 0; operand < 2; ++operand) {
          const auto handed = load<Cursor>(&office.handed_over[group][operand]);
          cursors[operand] = {wave_uniform(handed.stage), wave_uniform(handed.parity)};
        }
      }
      LineSums<shape> line_sums(arguments, id, first_row(group));
      int reading[2]{-1, -1};  // the stages that unfinished products need
      multiply(arguments, office, walk, first_row(group) / HopperShape::block_rows, cursors, reading, sums, line_sums);

      // All that needs no sums is done while the last products run.
      if (thread < 32) wait_tma_stores<0>();
      sync_warpgroup(1 + group);  // the last tile's staging and tables are free, and all have taken this turn
      if (shape.ping_pong && thread == 0) {
        store(&office.handed_over[1 - group][0], cursors[0]);
        store(&office.handed_over[1 - group][1], cursors[1]);
        barrier_arrive(&office.turn[1 - group]);
      }
      if constexpr (table_bytes > 0) {
        const Job job = load<Job>(&ticket.job);
        output.locate(job.batch, job.first[0] + first_row(group), job.first[1], thread, 128);
      }

      wgmma_wait<0>();
      CONVOLT_UNROLL
      for (int block = 0; block < shape.blocks; ++block) settle(sums[block]);
      release(office, reading);
      line_sums.write(arguments, id, first_row(group));
      if (reading[0] < 0) {
        CONVOLT_UNROLL
        for (int block = 0; block < shape.blocks; ++block) sums[block] = {};
      }
      if constexpr (shape.output.partial) {
        write_partials(arguments, id, group, sums);
      } else {
        write(arguments, output, group, ticket, sums);
      }
      return_ticket(office, group, current);
    });
    if (thread < 32) wait_tma_stores<0>();
  }

  /// Frees a stage of each ring, unless it is negative. Each warp arrives once.
  static CONVOLT_INLINE void release(Office& office, const int (&stages)[2]) {
    const int lane = lane_index();
    const int stage = lane == operand_a ? stages[0] : stages[1];
    barrier_arrive_if(lane < 2 && stage >= 0, office.empty[lane % 2] + stage);
  }

  /// A job's steps, as values that the compiler may keep in uniform registers. Offsets are in the held stage.
  struct Walk {
    int steps;
    int row_taps;
    int taps;
    int first_offset;
  };

  static CONVOLT_INLINE Walk walk_of(const Arguments& arguments, const Job& job) {
    const int steps = wave_uniform((job.patches.end - job.patches.begin) * job.taps());
    if constexpr (held < 0) return {steps};
    const auto& offsets = arguments.feeds[max(int{held}, 0)].tap_offsets;
    return {steps, wave_uniform(job.reduction.count[0]), wave_uniform(job.taps()),
            wave_uniform(job.reduction.first[0] * offsets[0] + job.reduction.first[1] * offsets[1])};
  }

  /// Starts all of a job's products, and leaves the last step's running.
  static CONVOLT_INLINE void multiply(const Arguments& arguments, Office& office, const Walk& walk, int first_block,
                                      Cursor (&cursors)[2], int (&reading)[2], Sums& sums, LineSums<shape>& line_sums) {
    const Feed(&feeds)[2] = arguments.feeds;
    int block_offsets[shape.blocks];
    CONVOLT_UNROLL
    for (int block = 0; block < shape.blocks; ++block)
      block_offsets[block] = arguments.block_offsets[first_block + block];
    u64 descriptors[2];
    int taps_left = 0;
    int left_in_row = 0;
    CONVOLT_NO_UNROLL
    for (int step = 0; step < walk.steps; ++step) {
      int done[2]{-1, -1};
      CONVOLT_UNROLL
      for (int operand = 0; operand < 2; ++operand) {
        const Feed& feed = feeds[operand];
        if (operand == held && --taps_left > 0) {
          const bool wraps = --left_in_row == 0;
          const int to_next_row = feed.tap_offsets[1] - (walk.row_taps - 1) * feed.tap_offsets[0];
          descriptors[operand] = shifted(descriptors[operand], wraps ? to_next_row : feed.tap_offsets[0]);
          if (wraps) left_in_row = walk.row_taps;
          continue;
        }
        done[operand] = reading[operand];
        reading[operand] = cursors[operand].stage;
        const int ring =
            (shared_address(shared_memory()) + feed.offset) / 16 + (operand == held ? walk.first_offset : 0);
        descriptors[operand] = shifted(feed.descriptor, ring + reading[operand] * (feed.stage_bytes >> 4));
        barrier_wait(&office.full[operand][reading[operand]], cursors[operand].parity);
        cursors[operand].advance(feed.stages.divisor);
        if (operand == held) {
          taps_left = walk.taps;
          left_in_row = walk.row_taps;
        }
      }
      const auto start_products = [&] {
        wgmma_fence();
        CONVOLT_UNROLL
        for (int k = 0; k < shape.depth; ++k) {
          CONVOLT_UNROLL
          for (int block = 0; block < shape.blocks; ++block) {
            wgmma<shape.dtype, shape.majors[0], shape.majors[1]>(
                sums[block], shifted(descriptors[0], block_offsets[block] + k * feeds[0].depth_offset),
                shifted(descriptors[1], k * feeds[1].depth_offset), k > 0 || step > 0);
          }
        }
      };
      // ptxas ends a group at any branch, so each arm has a whole one: else the wait below would leave nothing running.
      if (line_sums.takes_step(arguments)) {
        start_products();
        line_sums.add(arguments, descriptors, first_block);
        wgmma_commit();
      } else {
        start_products();
        wgmma_commit();
      }
      wgmma_wait<1>();
      release(office, done);
    }
  }

  static CONVOLT_INLINE typename Part::Sums fragment_of(const Sums& sums, int block, int column) {
    typename Part::Sums fragment;
    CONVOLT_UNROLL
    for (int sum = 0; sum < 8; ++sum) fragment[sum] = sums[block][column / 2 + sum];
    return fragment;
  }

  static CONVOLT_INLINE int warp_row() { return wave_index() % 4 * fragment_side; }

  static CONVOLT_INLINE void write_partials(const Arguments& arguments, int id, int group, const Sums& sums) {
    const Order& order = arguments.space.order;
    const int across = order.tile_n / fragment_side;
    const i64 first = (i64{id} * order.tile_m + first_row(group) + warp_row()) / fragment_side * across;
    CONVOLT_UNROLL
    for (int block = 0; block < shape.blocks; ++block) {
      CONVOLT_UNROLL
      for (int column = 0; column < shape.columns; column += fragment_side) {
        leave_partial(arguments.output, first + block * 4 * across + column / fragment_side,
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
  static CONVOLT_INLINE void write(const Arguments& arguments, const Part& output, int group, const Ticket& ticket,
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
      if constexpr (!shape.output.by_copy_engine) {
        CONVOLT_NO_UNROLL
        for (int unit = begin; unit < end; ++unit) {
          output.template drain<shape.transposed != 0, 128>(Unit{staging + (unit - begin) * unit_bytes},
                                                            unit / units_across * 64,
                                                            unit % units_across * unit_columns, thread);
        }
      } else if (thread >= begin * unit_slabs && thread < end * unit_slabs) {
        const auto box = load<Place<int>>(&ticket.boxes[thread]);
        if (box.offset == 0) {
          tma_store(arguments.maps[operand_e], {box.at[0], box.at[1], box.at[2], box.at[3], box.at[4]},
                    staging + (thread - begin * unit_slabs) * Unit::slab_bytes);
        }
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
