#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "sandbox/host/sandbox.h"
#include "sandbox/host/worker_filter.h"

namespace spawnd::sandbox {

// A real launcher, a scratch directory, and a spec that is just enough to run a shell.
class SandboxTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = std::filesystem::canonical(testing::TempDir()) / "sandbox-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    dir_ = pattern;
    ASSERT_EQ(chmod(dir_.c_str(), 0755), 0);
    StartLauncher();
  }

  void TearDown() override { std::filesystem::remove_all(dir_); }

  void StartLauncher() {
    const std::string self = ReadLink(AT_FDCWD, "/proc/self/exe").value();
    launcher_ = Launcher::Start(Dirname(self) + "/../bin/spawnd-launcher").value();
    spec_.Clear();
    spec_.mutable_identity()->set_uid(getuid());
    spec_.mutable_identity()->set_gid(getgid());
    spec_.set_filter(WorkerFilter({}, {}).value());
    spec_.set_open_files_soft(256);
    spec_.set_open_files_hard(512);
    for (const char* path : {"/usr", "/bin", "/lib", "/lib64"}) {
      if (const auto link = ReadLink(AT_FDCWD, path); link.ok()) {
        Add(path).mutable_symlink()->set_to(*link);
      } else if (std::filesystem::exists(path)) {
        Bind(path, path);
      }
    }
    Add("/proc").mutable_proc();
    Add("/dev").mutable_dev();
    Add("/tmp").mutable_tmpfs()->set_mode(01777);
  }

  Step& Add(const std::string& target) {
    Step& step = *spec_.add_steps();
    step.set_target(target);
    return step;
  }

  static FileId IdOf(const std::string& path) {
    struct stat info = {};
    EXPECT_EQ(stat(path.c_str(), &info), 0) << path;
    FileId id;
    id.set_device(info.st_dev);
    id.set_inode(info.st_ino);
    return id;
  }

  Step::Bind& Bind(const std::string& source, const std::string& target) {
    Step::Bind& bind = *Add(target).mutable_bind();
    bind.set_source(source);
    *bind.mutable_id() = IdOf(source);
    return bind;
  }

  // Writes a file below the scratch directory, whose parents anyone may enter.
  void Write(const std::string& name, const std::string& content, mode_t mode = 0644) {
    const std::string path = JoinPath(dir_, name);
    const mode_t old = umask(022);
    std::filesystem::create_directories(Dirname(path));
    umask(old);
    std::ofstream(path) << content;
    ASSERT_EQ(chmod(path.c_str(), mode), 0);
  }

  static WorkerSpec Command(const std::vector<std::string>& argv) {
    WorkerSpec spec;
    for (const std::string& argument : argv) spec.add_argv(argument);
    spec.set_cwd("/");
    spec.set_output(WorkerSpec::PIPE);
    spec.set_error(WorkerSpec::SAME_AS_OUTPUT);
    return spec;
  }

  static Secret Environment() {
    Secret environment("PATH=/work:/usr/bin:/bin");
    environment.Append('\0');
    return environment;
  }

  static std::string Describe(const absl::Status& status) {
    return absl::StrCat(ReasonOf(status), ": ", status.message());
  }

  // What the worker printed, or the refusal.
  static std::string Output(Sandbox& sandbox, const WorkerSpec& spec) {
    const absl::StatusOr<Worker> worker = sandbox.Run(spec, Environment());
    if (!worker.ok()) return Describe(worker.status());
    std::string output = ReadAll(worker->output.get(), 1 << 20).value();
    EXPECT_TRUE(sandbox.Wait().ok());
    return output;
  }

  std::string Output(const WorkerSpec& spec) {
    const auto sandbox = launcher_->Launch(spec_);
    return sandbox.ok() ? Output(**sandbox, spec) : Describe(sandbox.status());
  }

  std::string Shell(const std::string& script) { return Output(Command({"sh", "-c", script})); }

  std::string dir_;
  std::unique_ptr<Launcher> launcher_;
  SandboxSpec spec_;
};

}  // namespace spawnd::sandbox
