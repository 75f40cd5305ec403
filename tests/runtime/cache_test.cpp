// Whatever happens to the kernel cache, results are right and nothing needs deleting by hand.
#include "runtime/cache.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "small_kernel.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

/// Runs `job` in a process of its own, which succeeds if it returns true.
pid_t start(const std::function<bool()>& job) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(job() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(1);
  }
}

bool succeeded(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    std::ofstream(root / "c++") << "#!/bin/sh\n[ $1 = -v ] && exec cat " << root / "version" << "\nprintf . >>"
                                << root / "compiles" << "\nexec c++ \"$@\"\n";
    std::ofstream(root / "version") << "1";
    std::ofstream(root / "compiles").flush();
    fs::permissions(root, fs::perms(0755));
    fs::permissions(root / "c++", fs::perms(0755));
    fs::permissions(root / "compiles", fs::perms(0666));
  }

  void TearDown() override {
    std::error_code ignored;
    fs::permissions(kernels, fs::perms::owner_all, ignored);
  }

  /// A new process scales 32 numbers on a device that no other test opens, and checks them.
  pid_t start_job(int factor = 2, const std::function<void()>& set_up = [] {}) const {
    return start([&] {
      setenv("CONVOLT_CACHE_DIR", directory.c_str(), 1);
      setenv("CONVOLT_SIM_CXX", (root / "c++").c_str(), 1);
      set_up();
      const SmallKernel kernel{"store(out + t, load<float>(in + t) * " + std::to_string(factor) + ");"};
      return kernel.run(parse_device("sim:sm_87"), std::vector<float>(32, 3), 32) == std::vector<float>(32, 3 * factor);
    });
  }

  /// How many kernels a job had to compile.
  std::uintmax_t compiles(int factor = 2, const std::function<void()>& set_up = [] {}) const {
    const std::uintmax_t before = fs::file_size(root / "compiles");
    EXPECT_TRUE(succeeded(start_job(factor, set_up)));
    return fs::file_size(root / "compiles") - before;
  }

  std::vector<fs::path> files() const {
    std::error_code ignored;
    return {fs::directory_iterator(kernels, ignored), {}};
  }

  const test::ScratchCache scratch;
  const fs::path root = scratch.path();
  const fs::path directory = root / "cache";
  const fs::path kernels = directory / "kernels";
};

TEST_F(Cache, ServesALaterProcessUntilTheSourceOrTheCompilerChanges) {
  EXPECT_EQ(compiles(), 1);
  EXPECT_EQ(compiles(), 0);
  EXPECT_EQ(compiles(3), 1);
  std::ofstream(root / "version") << "2";
  EXPECT_EQ(compiles(), 1);
}

TEST_F(Cache, SixteenProcessesFillItAtOnce) {
  std::vector<pid_t> jobs;
  for (int index = 0; index < 16; ++index) jobs.push_back(start_job(2 + index % 2));
  for (const pid_t job : jobs) EXPECT_TRUE(succeeded(job));
  EXPECT_EQ(files().size(), 2);
  EXPECT_EQ(compiles(2) + compiles(3), 0);
}

TEST_F(Cache, ReplacesADamagedEntry) {
  compiles(3);
  const fs::path another = root / "another";
  fs::rename(files().at(0), another);
  compiles();
  const fs::path entry = files().at(0);
  const std::function<void()> damages[] = {
      [&] { fs::resize_file(entry, 0); },
      [&] { fs::resize_file(entry, fs::file_size(entry) / 2); },
      [&] { std::fstream(entry).seekp(1000) << "garbled"; },
      [&] { fs::rename(another, entry); },
  };
  for (const auto& damage : damages) {
    damage();
    EXPECT_EQ(compiles(), 1);
    EXPECT_EQ(compiles(), 0);
  }
}

TEST_F(Cache, IsNotLoadedFromWhereOthersCanWrite) {
  compiles();
  for (const fs::path& opened : {files().at(0), kernels, directory}) {
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::add);
    EXPECT_EQ(compiles(), 1) << opened;
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::remove);
    EXPECT_EQ(compiles(), 0) << opened;
  }
}

TEST_F(Cache, IsStillReadWhenItCannotBeWritten) {
  compiles();
  fs::permissions(kernels, fs::perms(0555));
  const auto as_ordinary_user = [] {
    constexpr uid_t nobody = 65534;
    if (geteuid() == 0 && setuid(nobody) != 0) _exit(1);
  };
  EXPECT_EQ(compiles(2, as_ordinary_user), 0);
  EXPECT_EQ(compiles(3, as_ordinary_user), 1);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Cache, IsDoneWithoutWhenItHasNoPlace) {
  const auto homeless = [] {
    for (const char* variable : {"CONVOLT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) unsetenv(variable);
  };
  EXPECT_EQ(compiles(2, homeless) + compiles(2, homeless), 2);
  std::ofstream(directory) << "a file is in the way";
  EXPECT_EQ(compiles() + compiles(), 2);
}

TEST_F(Cache, KeepsNoPartOfAnEntryThatTheDiskHadNoRoomFor) {
  EXPECT_TRUE(succeeded(start([&] {
    const rlimit room{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &room);
    KernelCache(directory).store(digest("key"), std::string(2000, 'x'));
    return true;
  })));
  EXPECT_TRUE(files().empty());
}

TEST_F(Cache, SurvivesAWriterThatIsKilled) {
  const std::string key = digest("key");
  const std::string contents(4 << 20, 'x');
  const KernelCache cache(directory);
  cache.store(key, contents);
  while (files().size() < 2) {  // until a kill has left a draft behind
    const pid_t writer = start([&]() -> bool {
      for (;;) cache.store(key, contents);
    });
    while (files().size() < 2) usleep(100);
    kill(writer, SIGKILL);
    EXPECT_FALSE(succeeded(writer));
  }
  EXPECT_EQ(cache.find(key), contents);

  KernelCache(directory, 16 * 1000).store(key, "short");
  EXPECT_EQ(cache.find(key), "short");
}

TEST_F(Cache, DropsTheLeastRecentlyUsedWhenFull) {
  const KernelCache cache(directory, 16 * 3500);  // each first digit has a sixteenth
  const auto key = [](char last) { return std::string(31, '0') + last; };
  for (const char last : {'1', '2', '3'}) {
    cache.store(key(last), std::string(1000, last));
    fs::last_write_time(kernels / key(last), fs::file_time_type::clock::now() - std::chrono::hours('9' - last));
  }
  EXPECT_TRUE(cache.find(key('1')));
  cache.store(key('4'), std::string(1000, '4'));
  EXPECT_FALSE(cache.find(key('2')));
  EXPECT_EQ(files().size(), 3);
}

}  // namespace
}  // namespace convolt
