# These keep a version from winning by looking everything up.
- id: hello
  category: small-talk
  prompt: Good morning!
  repetitions: 3
  assertions:
    - responded_without_tool_calls: true

- id: thanks
  category: small-talk
  prompt: Thanks, that was all I needed.
  repetitions: 3
  assertions:
    - responded_without_tool_calls: true
