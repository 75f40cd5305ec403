// The host half of the epilogue.
#pragma once

#include "convolt/epilogue.hpp"
#include "runtime/program.hpp"
#include "tile/epilogue_shape.cuh"

namespace convolt {

inline tile::EpilogueShape shape_of(const Epilogue& epilogue) {
  tile::EpilogueShape shape{.scaled = epilogue.alpha != 1, .activation = epilogue.activation.kind};
  for (const Term& term : epilogue.terms) shape.terms[shape.term_count++] = {term.combine, storage_of(term.dtype)};
  return shape;
}

/// Fills `arguments`, a part of `pack`. The D operands follow the problem's first three.
template <class Arguments>
void bind_epilogue(ArgumentPack<Arguments>& pack, tile::EpilogueArguments& arguments, const Epilogue& epilogue) {
  arguments.alpha = epilogue.alpha;
  arguments.low = epilogue.activation.low;
  arguments.high = epilogue.activation.high;
  for (int term = 0; term < std::ssize(epilogue.terms); ++term) {
    arguments.coefficients[term] = epilogue.terms[term].coefficient;
    pack.bind(arguments.d[term], {.operand = 3 + term});
  }
}

}  // namespace convolt
