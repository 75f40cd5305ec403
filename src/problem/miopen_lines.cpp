// What MIOpenDriver's flags and the find-db's keys mean.
#include <algorithm>

#include "problem/checks.hpp"
#include "problem/conv.hpp"
#include "problem/miopen.hpp"
#include "problem/words.hpp"

namespace convolt::miopen {
namespace {

constexpr double epsilon = 1e-3;  // the driver has no flag for it

/// The layout's letters give the axes, slowest first.
View view_in(const Dims& sizes, std::string_view layout) {
  const std::string axes = sizes.size() == 5 ? "ncdhw" : "nchw";
  const std::string order = layout.empty() ? axes : lower_case(layout);
  if (order.size() > axes.size() && order[axes.size()] == 'c') {
    refuse("layout: is {}, but convolt has no vectorised layouts", layout);
  }
  if (!std::ranges::is_permutation(order, axes)) refuse("layout: is `{}`, but must be an order of {}", layout, axes);
  Dims ordered;
  for (const char axis : order) ordered.push_back(sizes[axes.find(axis)]);
  const Dims strides = packed(ordered).strides;
  View view{sizes};
  for (const char axis : axes) view.strides.push_back(strides[order.find(axis)]);
  return view;
}

std::string strides_key(std::string_view name, const Dims& sizes, std::string_view layout) {
  return fmt::format(" {}_strides={}", name, dims_text(view_in(sizes, layout).strides));
}

struct Convolution {
  DataType dtype = DataType::f32;
  std::int64_t n = 0, c = 0, k = 0;
  Dims input, filter;
  ConvGeometry geometry;
  std::array<std::string, 3> layouts;  // of x, w and y

  Dims x() const { return with_leading({n, c}, input); }
  Dims w() const {
    return with_leading(geometry.transposed ? Dims{c, k / geometry.groups} : Dims{k, c / geometry.groups}, filter);
  }
  Dims y() const { return conv_output_sizes(x(), w(), geometry); }

  /// MIOpen gives a filter that overhangs the padded input one output, as more padding at the end would.
  void complete() {
    geometry.groups = std::max<std::int64_t>(geometry.groups, 1);
    if (c % geometry.groups != 0 || k % geometry.groups != 0) {
      refuse("groups: is {}, but must divide c={} and k={}", geometry.groups, c, k);
    }
    geometry.pad_end = geometry.pad;
    for (std::size_t axis = 0; axis < input.size() && !geometry.transposed; ++axis) {
      const std::int64_t reach = (filter[axis] - 1) * geometry.dilation[axis] + 1;
      geometry.pad_end[axis] = std::max(geometry.pad[axis], reach - input[axis] - geometry.pad[axis]);
    }
  }

  std::string line(Pass pass) const {
    const View output = view_in(y(), layouts[2]);
    return to_string(ConvProblem{pass, dtype, view_in(x(), layouts[0]), view_in(w(), layouts[1]), output, geometry});
  }
};

/// The values of the flags `PREFIX_d` (at rank 3), `PREFIX_h` and `PREFIX_w`.
Dims axes(const Command& command, std::string_view prefix, std::int64_t rank) {
  Dims values;
  for (const char axis : std::string_view("dhw").substr(3 - rank)) {
    values.push_back(command.integer(fmt::format("{}_{}", prefix, axis)));
  }
  return values;
}

std::int64_t integer_within(const Command& command, std::string_view flag, std::int64_t low, std::int64_t high) {
  const std::int64_t value = command.integer(flag);
  if (value < low || value > high) refuse("--{}: is {}, but must be from {} to {}", flag, value, low, high);
  return value;
}

void apply_pad_mode(Convolution& conv, std::string_view text) {
  const std::size_t mode = parse_choice("--pad_mode", text, spelled("same", "valid", "default", "conv"));
  const Dims ones(conv.input.size(), 1);
  if (mode > 1 || conv.geometry.transposed || (conv.geometry.dilation != ones && conv.filter != ones)) return;
  for (std::size_t axis = 0; axis < ones.size(); ++axis) {
    const std::int64_t stride = std::max<std::int64_t>(conv.geometry.stride[axis], 1);
    const std::int64_t last = conv.input[axis] % stride == 0 ? stride : conv.input[axis] % stride;
    conv.geometry.pad[axis] = mode == 1 ? 0 : std::max<std::int64_t>(conv.filter[axis] - last, 0) / 2;
  }
}

Convolution read_convolution(const Command& command, std::int64_t rank, bool transposed, bool logged) {
  Convolution conv{.dtype = command.dtype(),
                   .n = command.integer("batchsize"),
                   .c = command.integer("in_channels"),
                   .k = command.integer("out_channels"),
                   .input = axes(command, "in", rank),
                   .filter = axes(command, "fil", rank),
                   .geometry = {.stride = axes(command, "conv_stride", rank),
                                .pad = axes(command, "pad", rank),
                                .dilation = axes(command, "dilation", rank),
                                .output_pad = transposed ? axes(command, "trans_output_pad", rank) : Dims{},
                                .groups = command.integer("group_count"),
                                .transposed = transposed},
                   .layouts = {command.text("in_layout"), command.text("fil_layout"), command.text("out_layout")}};
  if (logged && transposed) conv.k *= std::max<std::int64_t>(conv.geometry.groups, 1);  // the logger gives one group's
  apply_pad_mode(conv, command.text("pad_mode"));
  conv.complete();
  return conv;
}

std::vector<std::string> conv_lines(const Command& command, bool logged) {
  const bool transposed = parse_choice("--mode", command.text("mode"), spelled("conv", "trans")) == 1;
  Convolution conv = read_convolution(command, integer_within(command, "spatial_dim", 2, 3), transposed, logged);
  if (integer_within(command, "math_type", -1, 1) == 0 && conv.dtype == DataType::f32) conv.dtype = DataType::tf32;
  const std::int64_t passes = integer_within(command, "forw", 0, 7) == 0 ? 7 : command.integer("forw");
  const bool bias = command.integer("bias") != 0;
  std::vector<std::string> lines;
  if ((passes & 1) != 0) lines.push_back(conv.line(Pass::forward) + (bias ? " terms=bias" : ""));
  if ((passes & 2) != 0) lines.push_back(conv.line(Pass::backward_data));
  if ((passes & 4) != 0) lines.push_back(conv.line(Pass::backward_weights));
  if (passes > 1 && bias) lines.push_back(conv.line(Pass::backward_bias));
  return lines;
}

std::string activation_key(std::int64_t id, double alpha, double beta) {
  if (id == 0) return "";
  if (id == 1) return " activation=sigmoid";
  if (id == 2 && alpha == 1 && beta == 1) return " activation=tanh";
  if (id == 3) return " activation=relu";
  if (id == 7) return fmt::format(" activation=clamp:0:{}", alpha);
  if (id == 8) return fmt::format(" activation=leaky_relu:{}", alpha);
  if (id == 10) return fmt::format(" activation=clamp:{}:{}", alpha, beta);
  refuse("activation: is {}, but convolt lacks softplus (4), abs (5), power (6), ELU (9) and a scaled tanh (2)", id);
}

std::string norm_line(const Command& command, std::int64_t rank, std::string_view layout, bool spatial,
                      std::string_view pass) {
  const Dims shape =
      with_leading({command.integer("batchsize"), command.integer("in_channels")}, axes(command, "in", rank));
  return fmt::format("batchnorm shape={} mode={} pass={} dtype={} epsilon={}{}{}{}", dims_text(shape),
                     spatial ? "spatial" : "per_activation", pass, name_of(command.dtype()), epsilon,
                     strides_key("x", shape, layout), strides_key("y", shape, layout),
                     strides_key("dx", shape, layout));
}

std::string bnorm_line(const Command& command, bool logged) {
  const std::int64_t forward = integer_within(command, "forw", 0, 2);
  const std::string_view pass = forward == 2 ? "infer" : forward == 0 && command.integer("back") != 0 ? "bwd" : "train";
  bool saved = command.integer("save") != 0;
  bool running = command.integer("run") != 0;
  if (command.text("inverse_variance").empty()) {
    if (logged) std::swap(saved, running);  // as loggers did until they had this flag
  } else if (command.integer("inverse_variance") != 0) {
    refuse("--inverse_variance: is {}, but convolt's inference takes the variance", command.text("inverse_variance"));
  }
  return norm_line(command, command.integer("in_d") == 0 ? 2 : 3, command.text("layout"),
                   integer_within(command, "mode", 0, 1) == 1, pass) +
         (pass == "train" ? fmt::format(" saved={:d} running={:d}", saved, running) : "") +
         activation_key(command.integer("activ_mode"), command.real("activ_alpha"), command.real("activ_beta"));
}

/// In inference a batch norm is a scale and a shift, so after a convolution it is two terms of the epilogue.
std::string fusion_line(const Command& command, bool logged) {
  // Convolution, bias, norm and activation.
  const std::string_view steps =
      spelled("cbna", "cna", "na", "cn", "cba", "ca", "cb")[integer_within(command, "fusion_mode", 0, 6)];
  const auto has = [&](char step) { return steps.contains(step); };
  const bool misplaced = logged && !has('c');  // the logger then gives the norm's mode as -m
  const bool spatial = integer_within(command, misplaced ? "activMode" : "bnMode", 0, 1) == 1;
  const std::string activation = has('a') ? activation_key(misplaced ? 3 : command.integer("activMode"),
                                                           command.real("alpha"), command.real("beta"))
                                          : "";
  if (!has('c')) return norm_line(command, 2, command.text("in_layout"), spatial, "infer") + activation;

  const Convolution conv = read_convolution(command, 2, false, logged);
  std::string terms = has('b') ? "bias," : "";
  if (has('n')) terms += "scale:f32,bias:f32";
  if (has('n') && !spatial) {
    Dims strides = view_in(conv.y(), conv.layouts[2]).strides;
    strides[0] = 0;
    terms += fmt::format(" d{1}_strides={0} d{2}_strides={0}", dims_text(strides), has('b') ? 1 : 0, has('b') ? 2 : 1);
  }
  return conv.line(Pass::forward) + (terms.empty() ? "" : " terms=" + terms) + activation;
}

std::string gemm_line(const Command& command) {
  const bool by_columns = command.integer("isColMajor") != 0;
  const double beta = command.real("beta");
  return fmt::format("einsum a={} b={} out={} extents=b:{},m:{},n:{},k:{} dtype={} alpha={}{}",
                     by_columns != (command.integer("transA") != 0) ? "bkm" : "bmk",
                     by_columns != (command.integer("transB") != 0) ? "bnk" : "bkn", by_columns ? "bnm" : "bmn",
                     command.integer("batch_count"), command.integer("a_h"), command.integer("b_w"),
                     command.integer("a_w"), name_of(command.dtype()), command.real("alpha"),
                     beta == 0 ? "" : fmt::format(" terms=residual:{}:{}", name_of(command.dtype()), beta));
}

std::string_view key_in(std::string_view line) { return line.substr(0, line.find_first_of("= \t\r\n")); }

/// Takes a key's fields in order.
class KeyFields {
 public:
  explicit KeyFields(std::string_view key) : key_(key), fields_(split(key.substr(0, key.find('_')), "-")) {
    if (left() < 15) malformed();
    rank = lower_case(fields_[3]).contains('x') ? 2 : 3;
  }

  std::size_t left() const { return fields_.size() - next_; }
  [[noreturn]] void malformed() const {
    refuse("key: is `{}`, but must be like 3-224-224-7x7-64-112-112-256-3x3-2x2-1x1-0-NCHW-FP16-F", key_);
  }

  std::string_view text() {
    if (left() == 0) malformed();
    return fields_[next_++];
  }
  /// `count` numbers in one field.
  Dims numbers(std::size_t count) {
    Dims values = parse_dims("key", text());
    if (values.size() != count || std::ranges::max(values) > INT32_MAX) malformed();
    return values;
  }
  /// Channels, then each spatial extent.
  Dims tensor() {
    Dims sizes;
    while (sizes.size() <= rank) sizes.push_back(numbers(1)[0]);
    return sizes;
  }

  std::size_t rank;

 private:
  std::string_view key_;
  std::vector<std::string_view> fields_;
  std::size_t next_ = 0;
};

}  // namespace

std::vector<std::string> Command::lines(bool logged) const {
  switch (base_) {
    case Base::conv: return conv_lines(*this, logged);
    case Base::bnorm: return {bnorm_line(*this, logged)};
    case Base::fusion: return {fusion_line(*this, logged)};
    default: return {gemm_line(*this)};
  }
}

bool starts_with_key(std::string_view line) {
  const std::string_view key = key_in(line);
  return !key.empty() && key[0] >= '0' && key[0] <= '9' && std::ranges::count(key, '-') >= 8;
}

std::string line_of_key(std::string_view line) {
  const std::string_view key = key_in(line);
  KeyFields fields(key);
  Dims x = fields.tensor();
  Convolution conv{.filter = fields.numbers(fields.rank)};
  Dims y = fields.tensor();
  conv.n = fields.numbers(1)[0];
  for (Dims* list : {&conv.geometry.pad, &conv.geometry.stride, &conv.geometry.dilation})
    *list = fields.numbers(fields.rank);
  const bool bias = fields.numbers(1)[0] != 0;
  if (fields.left() != 3 && fields.left() != 5) fields.malformed();
  conv.layouts.fill(std::string(fields.text()));
  if (fields.left() == 4) conv.layouts = {conv.layouts[0], std::string(fields.text()), std::string(fields.text())};
  conv.dtype = std::array{DataType::f32, DataType::f16,
                          DataType::bf16}[parse_choice("key's type", fields.text(), spelled("fp32", "fp16", "bf16"))];
  const auto pass = static_cast<Pass>(parse_choice("key's direction", fields.text(), spelled("f", "b", "w")));
  for (const std::string_view suffix : split(key.substr(std::min(key.find('_'), key.size())), "_")) {
    if (lower_case(suffix)[0] != 'g') refuse("key: has the suffix {}, but convolt has no cast types", suffix);
    conv.geometry.groups = parse_integer("key's groups", suffix.substr(1));
  }

  if (pass != Pass::forward) {  // a backward key begins with dy
    std::swap(x, y);
    std::swap(conv.layouts[0], conv.layouts[2]);
  }
  conv.c = x[0];
  conv.k = y[0];
  conv.input.assign(x.begin() + 1, x.end());
  conv.complete();
  if (conv.y() != with_leading({conv.n}, y)) {
    refuse("key: has an output of {}, but its other fields give {}", dims_text(with_leading({conv.n}, y)),
           dims_text(conv.y()));
  }
  return conv.line(pass) + (bias && pass == Pass::forward ? " terms=bias" : "");
}

}  // namespace convolt::miopen
