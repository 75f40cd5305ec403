// The commands of `convolt`, and what their command line says.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace convolt::cli {

constexpr int exit_wrong = 1;  // a result was wrong, or a kernel failed
constexpr int exit_bad_input = 2;
constexpr int exit_interrupted = 130;

struct Options {
  std::vector<std::string> inputs;  // a problem's words, or files
  std::string device;               // the best there is, if empty
  std::string arch;                 // a target to plan for, in place of a device
  std::string output;               // a folder for compiled kernels
  std::string pack;                 // a file for them
  std::string dtypes = "f32";       // these four are lists between commas
  std::string layouts = "nhwc";
  std::string passes;
  std::string families;
  std::vector<std::string> algorithms;
  std::string candidates;   // a number, or "all"
  std::size_t kernels = 0;  // the most to compile, if not 0
  std::size_t workspace = std::numeric_limits<std::size_t>::max();
  std::string data = "real";
  std::uint64_t seed = 1;
  double effort = 1;
  int non_finite = -1;
  bool in_place = false;
  int samples = 5;
  bool no_time = false;
  bool no_record = false;
  bool quiet = false;
  bool json = false;
};

/// Each returns the exit status.
int run(const Options& options);
int tune(const Options& options);
int explain(const Options& options);
int compile(const Options& options);
int list_devices(const Options& options);
int print_features();

/// Whether the arguments after the program's name are MIOpenDriver's.
bool is_driver_call(const std::string& program, const std::vector<std::string>& arguments);
int miopen_driver(std::vector<std::string> arguments);

}  // namespace convolt::cli
