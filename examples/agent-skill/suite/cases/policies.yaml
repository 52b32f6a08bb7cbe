- id: policy-returns
  category: policies
  prompt: How long do I have to send back a helmet that I never wore?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '45 days', flags: i }

- id: policy-frame
  category: policies
  prompt: How long is my frame covered?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '(7|seven) years', flags: i }

- id: policy-battery
  category: policies
  prompt: What warranty comes with a battery?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '18 months', flags: i }

- id: policy-free-delivery
  category: policies
  prompt: How much must I spend to get free delivery?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '85', flags: i }

- id: policy-delivery
  category: policies
  prompt: What does it cost to deliver one inner tube?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '6\.50', flags: i }

- id: policy-express
  category: policies
  prompt: What do you charge for express delivery?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '19', flags: i }

- id: policy-service
  category: policies
  prompt: Until when is the first service free?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '(12|twelve) weeks', flags: i }

- id: policy-refund
  category: policies
  prompt: How soon does a refund reach my account?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '(6|six) (working|business) days', flags: i }

- id: policy-gift-card
  category: policies
  prompt: When does a gift card expire?
  repetitions: 3
  assertions:
    - called_any_of: [Read, Grep]
    - response_matches: { pattern: '30 months', flags: i }
