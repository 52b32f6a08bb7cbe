"""Other tools that evolver works with: git, LangSmith, Claude Code and the harness's libraries."""
