# Does the agent look an answer up, where it could guess? The cases are in cases/.
adapter: claude-code

defaultConfig:
  model: claude-haiku-4-5
  cwd: ../harness
  timeoutMs: 120000
  claudeCode:
    permissionMode: dontAsk
    tools: Read,Grep,Glob,Skill
    allowedTools: [Read, Grep, Glob, Skill]
    maxTurns: 8

matrix:
  - label: haiku
    config: {}

judge:
  adapter: claude-code
  model: claude-haiku-4-5

pipeline:
  run: { output: results/report.json }
  grade: { output: results/grading.json }
  envelope: { output: results/envelope.json }
