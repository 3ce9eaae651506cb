"""The real clients: their pinned packages, and how each is pointed at the mock model."""

import json
from collections.abc import Callable
from dataclasses import dataclass

PROMPT = "Do the task."
KEY = "not-a-real-key"


@dataclass
class Launch:
    arguments: list[str]
    variables: dict[str, str]
    # The user's own settings, by their path under home.
    files: dict[str, str]


@dataclass
class Client:
    package: str
    version: str
    launch: Callable[[str], Launch]
    # The built-in tools that run commands, each of which it offers until `setup`.
    shells: set[str]
    # Arguments without which it offers no shell when nobody is there to ask.
    loosest: tuple[str, ...] = ()


def claude(url):
    variables = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return Launch(["-p", PROMPT], variables, {})


def codex(url):
    config = f"""model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""
    return Launch(["exec", PROMPT], {"MOCK_KEY": KEY}, {".codex/config.toml": config})


def gemini(url):
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-pro"},
    }
    return Launch(["-p", PROMPT], variables, {".gemini/settings.json": json.dumps(settings, indent=2)})


def opencode(url):
    options = {"baseURL": f"{url}/v1", "apiKey": KEY}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock": {}}}
    settings = {"model": "mock/mock", "provider": {"mock": provider}}
    # The last rule that matches wins, so denying `bash` where it stands would not be enough.
    settings["permission"] = {"bash": "ask", "*": "allow"}
    files = {".config/opencode/opencode.json": json.dumps(settings, indent=2)}
    return Launch(["run", PROMPT], {"OPENCODE_DISABLE_MODELS_FETCH": "1"}, files)


CLIENTS = {
    "claude": Client("@anthropic-ai/claude-code", "2.1.361", claude, {"Bash", "Monitor"}),
    "codex": Client("@openai/codex", "0.182.0", codex, {"exec_command", "write_stdin"}),
    "gemini": Client("@google/gemini-cli", "0.72.0", gemini, {"run_shell_command"}, ("--yolo",)),
    "opencode": Client("opencode-ai", "1.19.6", opencode, {"bash"}),
}
