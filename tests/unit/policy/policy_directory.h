#pragma once

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/paths.h"
#include "base/refusal.h"
#include "policy/model/parse/load.h"

namespace spawnd::policy {

// A fresh directory for a policy. The brackets in its name must never act as a wildcard.
class PolicyDirectory : public testing::Test {
 protected:
  void SetUp() override {
    old_umask_ = umask(022);
    ASSERT_NE(mkdtemp(dir_.data()), nullptr);
  }

  void TearDown() override {
    std::filesystem::remove_all(dir_);
    umask(old_umask_);
  }

  std::string Path(const std::string& name) const { return JoinPath(dir_, name); }

  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(Dirname(Path(name)));
    std::ofstream(Path(name)) << text;
  }

  // Loads policy.toml. The policy is empty if it is refused.
  Policy Load() {
    std::vector<Problem> found;
    absl::StatusOr<Policy> policy = LoadPolicy(
        Path("policy.toml"), {.owner = geteuid(), .home = Path("home"), .system = system_}, &found);
    EXPECT_EQ(ReasonOf(policy.status()), found.empty() ? "" : "INVALID_POLICY");
    refusal_ = std::string(policy.status().message());
    problems_.clear();
    for (const Problem& problem : found) problems_.push_back(problem.ToString());
    return policy.ok() ? *std::move(policy) : Policy();
  }

  // `text` starts on line 2.
  Policy Load(const std::string& text) {
    Write("policy.toml", "version = 1\n" + text);
    return Load();
  }

  void ExpectOneProblem(const std::string& part) const {
    EXPECT_THAT(problems_, testing::ElementsAre(testing::HasSubstr(part)));
  }

  std::string dir_ = "/tmp/spawnd-[policy]-XXXXXX";
  bool system_ = false;
  mode_t old_umask_ = 0;
  Strings problems_;
  std::string refusal_;
};

}  // namespace spawnd::policy
