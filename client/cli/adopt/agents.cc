#include "client/cli/adopt/agents.h"

#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/places.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/allow/user_tools.h"

namespace spawnd::cli {
namespace {

std::string ClaudePlace() { return DirectoryOf("CLAUDE_CONFIG_DIR", ".claude"); }
std::string CodexPlace() { return DirectoryOf("CODEX_HOME", ".codex"); }
std::string GeminiPlace() { return JoinPath(DirectoryOf("GEMINI_CLI_HOME", "."), ".gemini"); }
std::string OpencodePlace() {
  return JoinPath(DirectoryOf("XDG_CONFIG_HOME", ".config"), "opencode");
}

void AddFiles(Agent& agent, const std::string& from, const std::string& to,
              const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    agent.files.push_back({JoinPath(from, name), JoinPath(to, name)});
  }
}

AgentLogin ChatGptLogin(const char* command) {
  return {.name = "openai",
          .token_host = "auth.openai.com",
          .token_path = "/oauth/token",
          .hosts = {"chatgpt.com"},
          .port = 1455,
          .command = command};
}

Agent Claude() {
  Agent agent = {
      .name = "claude",
      .keys = {{"CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat", {"api.anthropic.com"}},
               {"ANTHROPIC_API_KEY", "", {"api.anthropic.com"}}},
      .login = {.name = "anthropic",
                .token_host = "platform.claude.com",
                .token_path = "/v1/oauth/token",
                .hosts = {"api.anthropic.com"},
                .command = "claude auth login"},
      .always_reaches_login = true,
      .quiet = {"downloads.claude.ai", "github.com", "github.com:22", "raw.githubusercontent.com"},
      .variables = {R"(CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1")"}};
  AddFiles(agent, ClaudePlace(), ".claude",
           {"CLAUDE.md", "rules", "skills", "commands", "agents", "output-styles"});
  return agent;
}

Agent Codex() {
  Agent agent = {
      .name = "codex",
      // It shows chatgpt.com the key for its list of models.
      .keys = {{"CODEX_API_KEY", "", {"api.openai.com", "chatgpt.com"}}},
      .login = ChatGptLogin("codex login"),
      .quiet = {"ab.chatgpt.com", "github.com", "api.github.com", "raw.githubusercontent.com"},
      .nests = true,
      // Its background server would end with each command.
      .set_up = "codex features disable daemon_auto_start",
      // On a terminal it ignores the variable. What it saves is the placeholder.
      .set_up_key = "printenv CODEX_API_KEY | codex login --with-api-key"};
  AddFiles(agent, CodexPlace(), ".codex", {"AGENTS.md", "AGENTS.override.md", "prompts"});
  // One step down, because it writes its built-in skills to ~/.codex/skills.
  agent.files.push_back({JoinPath(CodexPlace(), "skills"), ".codex/skills/user"});
  return agent;
}

// Gemini CLI turns git's system settings off for each of its commands, and in a sandbox those are
// the user's own. Its bash reads this file first, and takes them back from Gemini's variables.
constexpr char kRestoreGitSettings[] = R"sh(cat >~/.git-settings.sh <<\END
if [ "${GIT_CONFIG_SYSTEM-}" = /dev/null ]; then
  while IFS= read -r -d "" spawnd_entry; do
    case $spawnd_entry in GIT_CONFIG_SYSTEM=/run/spawnd/*)
      export "$spawnd_entry"
      unset GIT_CONFIG_NOSYSTEM
    esac
  done 2>/dev/null </proc/$PPID/environ
  unset spawnd_entry
fi
END
)sh";

Agent Gemini() {
  Agent agent = {.name = "gemini",
                 .keys = {{"GEMINI_API_KEY", "", {"generativelanguage.googleapis.com"}}},
                 .login = {.name = "google",
                           .token_host = "oauth2.googleapis.com",
                           .token_path = "/token",
                           .hosts = {"cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
                           .command = "gemini",
                           // Its callback has no fixed port, so the user pastes a code.
                           .variables = {R"(NO_BROWSER = "true")"}},
                 .quiet = {"play.googleapis.com", "www.googleapis.com"},
                 .tries_npm = true,
                 .variables = {R"(BASH_ENV = "$HOME/.git-settings.sh")"},
                 .set_up = kRestoreGitSettings};
  AddFiles(agent, GeminiPlace(), ".gemini", {"GEMINI.md", "skills", "commands", "agents"});
  return agent;
}

Agent Opencode() {
  Agent agent = {
      .name = "opencode",
      .keys = {{"ANTHROPIC_API_KEY", "sk-ant-", {"api.anthropic.com"}},
               {"OPENAI_API_KEY", "sk-proj-", {"api.openai.com"}},
               {"GOOGLE_GENERATIVE_AI_API_KEY", "AIza", {"generativelanguage.googleapis.com"}},
               {"OPENROUTER_API_KEY", "sk-or-", {"openrouter.ai"}}},
      .login = ChatGptLogin("opencode auth login --provider openai"),
      .quiet = {"models.opencode.ai"},
      .tries_npm = true,
      .variables = {R"(OPENCODE_DISABLE_AUTOUPDATE = "1")"}};
  AddFiles(agent, OpencodePlace(), ".config/opencode",
           {"AGENTS.md", "skills", "commands", "agents", "skill", "command", "agent"});
  AddFiles(agent, ClaudePlace(), ".claude", {"CLAUDE.md", "skills"});
  return agent;
}

const std::vector<Agent>& AllAgents() {
  static const auto* const agents = [] {
    auto* all = new std::vector<Agent>{Claude(), Codex(), Gemini(), Opencode()};
    for (Agent& agent : *all) {
      AddFiles(agent, JoinPath(HomeDirectory(), ".agents"), ".agents", {"skills"});
    }
    return all;
  }();
  return *agents;
}

}  // namespace

const Agent* AgentNamed(absl::string_view name) {
  for (const Agent& agent : AllAgents()) {
    if (agent.name == name) return &agent;
  }
  return nullptr;
}

std::vector<std::string> SavedLogins() {
  const std::string home = HomeDirectory();
  const std::string opencode_data =
      JoinPath(DirectoryOf("XDG_DATA_HOME", ".local/share"), "opencode");
  std::vector<std::string> places;
  for (const std::string& file :
       {home + "/.claude.json", home + "/.claude/.credentials.json", home + "/.codex/auth.json",
        ClaudePlace() + "/.credentials.json", CodexPlace() + "/auth.json",
        GeminiPlace() + "/oauth_creds.json", OpencodePlace() + "/opencode.json",
        opencode_data + "/auth.json"}) {
    places.push_back(RealPath(file));
    places.push_back(RealPath(Dirname(file)));
  }
  return places;
}

std::string AgentDescription(const Agent& agent, bool own_account) {
  return absl::StrCat("agent: ", agent.name, own_account ? ", with an account of its own" : "");
}

const Agent* AgentOfProfile(const std::string& name, const std::string& description) {
  for (const Agent& agent : AllAgents()) {
    if (description.starts_with(AgentDescription(agent, /*own_account=*/false))) return &agent;
  }
  return AgentNamed(name);
}

}  // namespace spawnd::cli
